"""The plans that were used last, within a bound on their number and on their bytes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Container, Hashable

from ferrule.compiler.trace import Numbers
from ferrule.runtime.plan import Plan, SegmentPlanner
from ferrule.runtime.workbench import Workbench

_MOST_PLANS = {"low": 8, "normal": 128, "high": 1024}
_MOST_BYTES = {"low": 2**20, "normal": 2**24, "high": 2**28}
_PLANS_FOR_EACH_SEGMENT = 8


class PlanCache:
    def __init__(self, workbench: Workbench) -> None:
        self.nbytes = 0
        self._workbench = workbench
        self._memory = workbench.devices.settings.memory
        self._plans: OrderedDict[tuple[SegmentPlanner, Hashable], Plan] = OrderedDict()
        self._segments = 1

    def __len__(self) -> int:
        return len(self._plans)

    def make_room_for(self, segments: int) -> None:
        """The plans of one run are always kept, however many and large they are."""
        self._segments = max(self._segments, segments)

    def get(self, planner: SegmentPlanner, numbers: Numbers) -> Plan:
        key = (planner, planner.key_of(numbers))
        try:
            self._plans.move_to_end(key)
            return self._plans[key]
        except KeyError:
            pass
        with self._workbench.calling:
            plan = self._plans.get(key)  # another thread may have made it meanwhile
            if plan is None:
                plan = self._plans[key] = planner.plan(numbers)
                self.nbytes += plan.nbytes
                self._trim()
        self._workbench.close_abandoned()
        return plan

    def forget(self, planners: Container[SegmentPlanner]) -> None:
        with self._workbench.calling:
            for key in list(self._plans):
                if key[0] in planners:
                    self.nbytes -= self._plans.pop(key).nbytes

    def _trim(self) -> None:
        most = _MOST_PLANS[self._memory] + _PLANS_FOR_EACH_SEGMENT * (self._segments - 1)
        while len(self._plans) > (self._segments if self.nbytes > _MOST_BYTES[self._memory] else most):
            self.nbytes -= self._plans.popitem(last=False)[1].nbytes
