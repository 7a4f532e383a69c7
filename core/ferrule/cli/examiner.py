"""Examines devices for `ferrule doctor`, in a child process, so that a driver's crash or hang is only a finding."""

from __future__ import annotations

import os
import signal
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ferrule.cli.display import milliseconds, progress
from ferrule.system.children import Child, ChildFailed, name_of_crash

#: A task may take this many times `probe_timeout`: it builds kernels, and checks them with numpy.
_PATIENCE = 6
#: After this many crashes and hangs of one backend, the rest of its check is left out.
_MOST_LOSSES = 4
_FINE = ("passed", "skipped")

Finding = dict[str, Any]


class Examiner:
    def __init__(self, probe_timeout: float) -> None:
        # Imported here because the cases take long to make, and other commands need none.
        from ferrule.testing import examination

        self._examination = examination
        self._seconds = _PATIENCE * probe_timeout
        self._child: Child | None = None

    def features(self, backend: str) -> Finding:
        """If the trial itself has passed, it has the features that are `working`, and those `refused` with why."""
        return self._ask({"task": "features", "backend": backend})

    def check(self, backend: str) -> dict[str, list[Finding]]:
        found: dict[str, list[Finding]] = {"conformance": [], "benchmark": []}
        losses = 0
        for task in progress(self._examination.list_tasks(), f"Checking {backend}"):
            if losses < _MOST_LOSSES:
                answer = self._ask({**task, "backend": backend})
                losses += self._child is None
            else:
                answer = {"outcome": "skipped", "reason": f"the process was lost {losses} times before"}
            found[task["task"]].append({"name": task["name"], "precision": task["precision"], **answer})
        # What one driver has done to the process must not count against the next.
        self.close()
        return found

    def _ask(self, request: Mapping[str, str]) -> Finding:
        try:
            if self._child is None:
                self._child = Child(self._examination.serve)
                self._child.send(os.getcwd())
            self._child.send(request)
            return self._child.receive(self._seconds)
        except ChildFailed as error:
            child = self._child
            if child is None:
                return {"outcome": "failed", "reason": f"no process could be started: {error}"}
            status = child.status
            self.close()
            printed = f"; it printed {child.last_words!r}" if child.last_words else ""
            if status is None:
                return {"outcome": "hung", "reason": f"{error}{printed}"}
            ending = signal.strsignal(-status) if status < 0 else name_of_crash(status) or f"exit({status})"
            return {"outcome": "crashed", "reason": f"{ending}{printed}"}

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None


def faults_in(check: Mapping[str, list[Finding]]) -> list[Finding]:
    return [answer for answers in check.values() for answer in answers if answer["outcome"] not in _FINE]


def feature_lines(trial: Finding) -> Iterator[str]:
    if trial["outcome"] != "passed":
        yield f"  FAULT  the trial of its optional features {trial['outcome']}: {trial['reason']}"
        return
    if trial["working"]:
        yield f"  has    {', '.join(trial['working'])}"
    for name, reason in trial["refused"].items():
        yield f"  lacks  {name}: listed but refused, so the plain path takes over ({reason})"


def check_lines(check: Mapping[str, list[Finding]]) -> Iterator[str]:
    counts = Counter(answer["outcome"] for answer in check["conformance"])
    yield "  cases  " + ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    for answer in check["benchmark"]:
        if "seconds" in answer:
            yield f"  time   {answer['name']} in {answer['precision']}: {milliseconds(answer['seconds'])} ms"
    for answer in faults_in(check):
        reason = answer["reason"].partition("\n")[0]
        yield f"  FAULT  {answer['name']} in {answer['precision']}: {answer['outcome']}: {reason}"
