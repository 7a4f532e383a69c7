from ferrule_opencl.compiler.kernels import product
from ferrule_opencl.runtime import tuner
from ferrule_opencl.runtime.caches import DeviceCache
from ferrule_opencl.runtime.launches import Launches
from tests.opencl.integer_sketch import IntegerSketch
from tests.opencl.sketch import Sketch, opened


def tuned_run(folder):
    s = Sketch()
    s.relu(s.dense(s.input(9, 16), 24))
    with opened(config={"cache_dir": str(folder), "opencl": {"tuning": "fast"}}) as device:
        program = s.check(device)
        return s.kernels(program)[0], device.stats()["programs_built"]


def test_the_fastest_tile_with_the_right_values_wins_and_is_remembered(tmp_path, monkeypatch):
    tried, timed, cores, real_times = [], [], dict(product.CORES), Launches.timed

    def second_is_wrong(block):
        if block.tile not in tried:
            tried.append(block.tile)
        if tried.index(block.tile) == 1:
            block.depth -= 4
        cores[block.tile.core](block)

    def ever_faster(launches, repeats=1):
        if repeats == 1:
            return real_times(launches)
        timed.append(launches.calls[0].code.name)
        return [[1 / len(timed)]]

    monkeypatch.setitem(tuner.CANDIDATES, "fast", 3)
    monkeypatch.setattr(product, "CORES", dict.fromkeys(cores, second_is_wrong))
    monkeypatch.setattr(Launches, "timed", ever_faster)
    winner, _ = tuned_run(tmp_path)
    assert [[tile.label in name for tile in tried] for name in timed] == [[True, False, False], [False, False, True]]
    assert winner == timed[-1]
    assert tuned_run(tmp_path) == (winner, 0)
    assert len(timed) == 2


def test_a_winner_whose_own_kernel_has_changed_is_measured_again(tmp_path, monkeypatch):
    measured, cores = [], dict(product.CORES)

    def second_wins(self, step, tiles):
        measured.append(tiles[1])
        return [(tiles[0], 2), (tiles[1], 1)]

    def with_another_winner(block):
        if block.tile in measured:
            block.kernel.line("// changed")
        cores[block.tile.core](block)

    monkeypatch.setattr(tuner.Tuner, "measure", second_wins)
    assert tuned_run(tmp_path)[0] == tuned_run(tmp_path)[0]
    assert len(measured) == 1
    monkeypatch.setattr(product, "CORES", dict.fromkeys(cores, with_another_winner))
    tuned_run(tmp_path)
    assert len(measured) == 2


def test_tuning_by_the_clock_gives_right_results_and_prints_nothing_to_a_pipe(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(tuner.CANDIDATES, "fast", 2)
    tuned_run(tmp_path)
    assert len(list(tmp_path.glob("opencl/*.tuning"))) == 1
    assert capfd.readouterr() == ("", "")


def test_a_layer_of_bytes_is_tuned_too(tmp_path, monkeypatch):
    monkeypatch.setitem(tuner.CANDIDATES, "fast", 2)
    s = IntegerSketch()
    s.multiplied(s.operand(9, 16), 24)
    with opened(config={"cache_dir": str(tmp_path), "opencl": {"tuning": "fast"}}) as device:
        s.check(device)
    assert len(list(tmp_path.glob("opencl/*.tuning"))) == 1


def test_a_terminal_gets_a_progress_bar(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(tuner.CANDIDATES, "fast", 1)
    monkeypatch.setenv("FORCE_COLOR", "1")  # rich then takes a pipe for a terminal
    tuned_run(tmp_path)
    out, err = capfd.readouterr()
    assert (out, "Tuning" in err, "100%" in err) == ("", True, True)


def test_a_layer_keeps_the_key_under_which_its_result_is_stored(tmp_path, monkeypatch):
    """The kernel's name changes with its source. The rest must never change, or stored results would be lost."""
    keys = []
    monkeypatch.setattr(DeviceCache, "read", lambda _, key: keys.append(key) if key.startswith("fast") else None)
    monkeypatch.setitem(tuner.CANDIDATES, "fast", 1)
    tuned_run(tmp_path)
    sizes = "batches=1, rows=9, columns=24, depth=16, width=8"
    (key,) = keys
    assert key.startswith(f"fast Problem({sizes}, floats=True, halves=False, windowed=False, feeder_taps=0) ['matmul_")
