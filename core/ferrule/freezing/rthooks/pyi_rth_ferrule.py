"""Runs before a frozen program's own code. It has no Python to start, so Ferrule's children are the program again."""


def _serve_if_a_child() -> None:
    import sys

    argument = vars(sys)["_ferrule_child_argument"] = "--as-a-child-of-ferrule"
    if sys.argv[1:] == [argument]:
        from ferrule.system import child_main

        child_main.main()


_serve_if_a_child()
del _serve_if_a_child
