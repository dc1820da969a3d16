"""Records a tuning run: each trial as it finishes, then each problem's winner."""

from kreg.core.digest import digest
from kreg.core.trial import Trial
from kreg.records.recorder import Recorder
from kreg.tune.study import Candidate, Study


class StudyLog:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        trials = [record for record in recorder.earlier if record.kind == "trial"]
        recorder.keep_only(trials)
        self._earlier = trials
        self._seen = {(t.problem, t.plan or digest(t.kernel, t.config)): t.status for t in trials}

    @property
    def trials(self) -> int:
        return len(self._seen)

    def add_trial(self, study: Study, candidate: Candidate) -> None:
        kernel, config, plan = candidate.kernel, candidate.config, candidate.plan
        key = (study.case.problem.key, plan.key if plan else digest(kernel.name, dict(config)))
        # A finalist that then fails its edge cases is recorded a second time.
        if self._seen.get(key) != candidate.trial.status:
            self._seen[key] = candidate.trial.status
            self._recorder.add_timed("trial", study.case, kernel, config, plan, candidate.trial)

    def conclude(self, study: Study) -> str | None:
        """Also records the trials taken over from earlier runs. Returns the id of the problem's result."""
        for candidate in study.candidates:
            self.add_trial(study, candidate)
        self._drop_outdated(study)
        outcome = study.winner or next((found for found in study.candidates if found.trial.failed), None)
        if outcome:
            about = (outcome.kernel, outcome.config, outcome.plan, outcome.trial)
            record = self._recorder.add_timed("winner", study.case, *about, default_us=study.default_us)
        else:
            record = self._recorder.add_timed("winner", study.case, None, None, None, Trial("skip", "no trial passed"))
        return record.id if record.run else None

    def _drop_outdated(self, study: Study) -> None:
        """The source may have been edited between an interruption and this run."""
        if study.workload:
            problem = study.case.problem.key
            self._earlier = [t for t in self._earlier if t.problem != problem or not t.plan or t.plan in study.by_plan]
            self._recorder.keep_only(self._earlier)
