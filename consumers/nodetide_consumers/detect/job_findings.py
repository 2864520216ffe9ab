"""The open findings about jobs. One fault of one job is one finding, which stays open until the job ends."""

from collections.abc import Iterable, Iterator, Mapping

from nodetide_consumers.detect.checker import Checker
from nodetide_consumers.detect.compose import Case, job_finding
from nodetide_consumers.detect.facts import JobFacts
from nodetide_consumers.detect.job_story import JobStory, Member, Series, Tally
from nodetide_consumers.detect.open_finding import Recovery, Settling
from nodetide_consumers.detect.rule import AnyRule, JobRule
from nodetide_consumers.detect.subjects import Watch, owner_key, turn_of
from nodetide_consumers.live.schedule import Schedule
from nodetide_schemas.findings import Finding
from nodetide_schemas.settings.detect import DetectSettings

Jobs = Mapping[str, Watch[JobFacts]]

# Tasks and jobs of one name start in waves. While more wait or run, their finding waits this long for the next wave.
_NEXT_WAVE_MS = 3_600_000
# A script that has had a finding twice within this time will be run again, so its second finding waits as long.
_HABIT_MS = 24 * 3_600_000


class JobFindings:
    def __init__(
        self, cluster: str, settings: DetectSettings, rules: Mapping[str, AnyRule], checker: Checker, settling: Settling
    ) -> None:
        self._cluster, self._settings, self._rules = cluster, settings, rules
        self._checker, self._settling = checker, settling
        self.by_id: dict[str, JobStory] = {}
        self._by_key: dict[tuple[str, str | Series], JobStory] = {}
        self._series_resolved: dict[tuple[str, str | Series], int] = {}

    def covers(self, rule: str, job: JobFacts, within_s: float = 0.0) -> bool:
        """Return whether the job is known to have this fault now, or to have had it this recently."""
        story = self._story_of(rule, job)
        member = story and story.tally.members.get(job.live.id)
        if (
            member
            and _is_same_run(job, member)
            and (member.recovery or 0 <= job.now - member.recovered < within_s * 1000)
        ):
            return True
        return self._settling.was_reported(rule, (job.subject, job.live.id), job.now)

    def inherit(self, finding: Finding, at_its_worst: Finding, now: int) -> None:
        """Adopt a finding that was published before this engine started. Call it with the oldest finding first."""
        assert finding.job is not None
        if finding.resolved is not None:
            self._settling.note_resolved(finding, [finding.job, *finding.jobs])
            return
        story = self.by_id[finding.id] = JobStory(finding, inherited=True, quiet_since=finding.lapsed)
        story.at_its_worst = at_its_worst
        # If two replicas both opened one fault, the later finding covers nothing, and so resolves.
        if (finding.rule, finding.job) in self._by_key:
            return
        jobs, tally = finding.jobs or [finding.job], story.tally
        self._index(story, [finding.job, *jobs])
        joined = now if finding.jobs else finding.opened
        tally.members = {job: Member(joined, None if finding.lapsed else Recovery(), is_listed=True) for job in jobs}
        tally.first_jobs = dict.fromkeys(finding.jobs)
        tally.first_subject, tally.is_series = finding.job, "jobs" in finding.evidence
        tally.ended_jobs = max(0, int(finding.evidence.get("jobs") or finding.evidence.get("tasks", 0)) - len(jobs))

    def start_over(self) -> None:
        self._series_resolved.clear()
        for story in self.by_id.values():
            story.inherited, story.published_at, story.quiet_since, story.more_expected_until = True, 0, None, 0

    def forget(self, now: int) -> None:
        self._series_resolved = {key: at for key, at in self._series_resolved.items() if now - at < _HABIT_MS}

    def drop(self, finding: Finding) -> None:
        for key in self.by_id.pop(finding.id).keys:
            del self._by_key[finding.rule, key]

    def report(self, rule: AnyRule, due: list[Watch[JobFacts]], now: int) -> list[Finding]:
        """Add the jobs whose symptom has lasted to the findings that they belong to, and open those that are new."""
        new: dict[str | Series, list[tuple[JobFacts, Case]]] = {}
        joined: dict[JobStory, None] = {}
        for job, case in self._cases(rule, due):
            if story := self._story_of(rule.name, job):
                story.tally.note(case, now)
                self._index(story, self._keys(rule.name, job))
                joined[story] = None
            else:
                new.setdefault(self._keys(rule.name, job)[-1], []).append((job, case))
        updates = (self._update(story, now) for story in joined if self._settling.may_change(story, now))
        return [*filter(None, updates), *(self._open(rule, group, now) for group in new.values())]

    def review(self, jobs: Jobs, schedule: Schedule | None, now: int) -> list[Finding]:
        """Return the updates and resolutions that are due."""
        for rule, showing in self._checker.still_showing.items():
            for job, case in self._cases(rule, showing) if isinstance(rule, JobRule) else ():
                if (story := self._story_of(rule.name, job)) and case.id in story.tally.members:
                    story.tally.note(case, now)
                    self._index(story, self._keys(rule.name, job))
        changes = []
        for story in list(self.by_id.values()):
            turn = turn_of(owner_key(story.finding.user, story.finding.job or ""))
            if self._checker.is_turn_of(turn) and self._settling.has_reached(story, now):
                may_change = self._settling.may_change(story, now)
                self._follow_members(story, jobs, now, may_change=may_change)
                if may_change:
                    is_affected = story.tally.is_affected
                    changes.append(self._update(story, now) if is_affected else self._wind_down(story, schedule, now))
        return list(filter(None, changes))

    def _keys(self, rule: str, job: JobFacts) -> list[str | Series]:
        """Return what a job's finding may be known by, the widest last."""
        user, name = job.live.user, job.name
        if user and name and getattr(self._rules.get(rule), "by_name", False):
            return [job.subject, (user, name)]
        return [job.subject]

    def _story_of(self, rule: str, job: JobFacts) -> JobStory | None:
        by_key = self._by_key
        return (
            by_key.get((rule, job.live.id))
            or by_key.get((rule, job.subject))
            or by_key.get((rule, self._keys(rule, job)[-1]))
        )

    def _index(self, story: JobStory, keys: Iterable[str | Series]) -> None:
        """A series is enough to find its jobs by, so their own keys do not pile up."""
        rule = story.finding.rule
        for key in keys:
            is_needed = isinstance(key, tuple) or not any(isinstance(each, tuple) for each in story.keys)
            if is_needed and (rule, key) not in self._by_key:
                self._by_key[rule, key] = story
                story.keys.append(key)

    def _cases(self, rule: AnyRule, watches: list[Watch[JobFacts]]) -> Iterator[tuple[JobFacts, Case]]:
        for watch in watches:
            try:
                yield watch.facts, Case.of(rule, watch.facts)
            except Exception:
                self._checker.count_failure(rule)

    def _open(self, rule: AnyRule, group: list[tuple[JobFacts, Case]], now: int) -> Finding:
        tally = Tally()
        for _, case in group:
            tally.note(case, now)
        finding = job_finding(self._cluster, rule, tally.cases, tally.extent, now)
        keys = self._keys(rule.name, group[0][0])
        story = self.by_id[finding.id] = JobStory(finding, tally=tally)
        story.is_habit = (rule.name, keys[-1]) in self._series_resolved
        story.mark_listed()
        self._index(story, keys)
        return finding

    def _update(self, story: JobStory, now: int) -> Finding | None:
        cases = story.tally.cases
        if not cases:
            return None
        state = job_finding(self._cluster, self._rules[story.finding.rule], cases, story.tally.extent, now)
        return story.update(state, now)

    def _follow_members(self, story: JobStory, jobs: Jobs, now: int, *, may_change: bool) -> None:
        rule, seconds = self._rules.get(story.finding.rule), self._settings.interval * self._checker.turns
        for job, member in list(story.tally.members.items()):
            watch = jobs.get(job)
            if watch is not None and not (rule in watch.rules and _is_same_run(watch.facts, member)):
                watch = None
            is_over = watch is None or watch.facts.is_over
            if member.recovery is not None:
                present = self._checker.persists(rule, watch, story.finding)
                if is_over and present is None:
                    present = False  # it would stay unknown
                is_gone = member.recovery.is_complete(present, seconds, self._settings.resolve_after)
                if is_gone and may_change and member.is_listed:
                    member.recovery, member.recovered = None, now
            if member.recovery is None and is_over and may_change:
                story.tally.retire(job)

    def _wind_down(self, story: JobStory, schedule: Schedule | None, now: int) -> Finding | None:
        """Lapse or resolve a finding none of whose jobs has the fault now."""
        if story.quiet_since is None:
            story.quiet_since = now
        if schedule is not None and any(_is_unfinished(key, schedule) for key in story.keys):
            # The last job may be found wasteful as it ends, a moment after the scheduler has dropped it.
            story.more_expected_until = now + int(self._settings.resolve_after * 1000)
        more_to_come = now <= story.more_expected_until
        rule = self._rules.get(story.finding.rule)
        next_wave_ms = _NEXT_WAVE_MS + int(rule.limits.window * 1000) if more_to_come and rule else 0
        if story.tally.members or now - story.quiet_since < (_HABIT_MS if story.is_habit else next_wave_ms):
            return story.lapse(now, next_wave_ms if story.finding.jobs and not story.tally.members else 0)
        self.drop(story.finding)
        self._series_resolved |= {(story.finding.rule, key): now for key in story.keys if isinstance(key, tuple)}
        return story.resolution(now)


def _is_unfinished(key: str | Series, schedule: Schedule) -> bool:
    return key in (schedule.unfinished_names if isinstance(key, tuple) else schedule.unfinished_arrays)


def _is_same_run(job: JobFacts, member: Member) -> bool:
    """A requeued job's new run is not the one that joined."""
    return job.live.scheduled is None or job.started <= member.joined
