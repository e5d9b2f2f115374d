"""Running one case, and the verdict when its check does not finish."""

from dataclasses import replace

from numpy.linalg import LinAlgError

from silva_bench.checks.blame import blame_problem
from silva_bench.checks.catalogue import all_checks
from silva_bench.checks.context import CheckContext
from silva_bench.checks.failures import NotOffered, SubjectError, describe, trace_of
from silva_bench.checks.planning import NOT_OFFERED
from silva_bench.records import Case, Record, Verdict
from silva_bench.subjects import load_subject
from silva_reference.fixed_points import NoRootFound

REMEDIES = {"dae": "give the problem a finer grid as `times`, or an `algebraic` nearer to the consistent one"}
USUAL_REMEDY = "give the problem a start nearer to a root at which its Jacobian is regular"


def run_case(case: Case) -> list[Record]:
    """The job of every case that `plan` makes."""
    subject = load_subject(case.subject)
    if case.check == NOT_OFFERED:
        return [
            case.record(Verdict.UNSUPPORTED, subject=subject.name, message="the subject does not offer it")
        ]
    context = CheckContext(case, all_checks()[case.construction, case.check])
    with context.arrays.scope(case.seed):
        records = blame_problem(context, _run_check(context))
    return [
        replace(record, verdict=Verdict.FAIL, message=f"refused: {record.message}")
        if subject.strict and record.verdict == Verdict.REFUSED
        else record
        for record in records
    ]


def _run_check(context: CheckContext) -> list[Record]:
    records: list[Record] = []
    missing = [option for option in context.check.options if not context.offers(option)]
    missing += sorted(context.subject.lacks.intersection(context.check.features))
    try:
        if missing:
            raise NotOffered(", ".join(missing))
        records.extend(context.check.body(context))
    except NotOffered as needed:
        records.append(context.record(Verdict.UNSUPPORTED, message=f"not offered: {needed}"))
    except SubjectError as error:
        records.append(context.no_answer(error, optional=context.check.optional))
    except (NoRootFound, LinAlgError) as error:
        remedy = REMEDIES.get(context.case.construction, USUAL_REMEDY)
        message = f"the reference failed, so the subject is not judged ({describe(error)}); {remedy}"
        records.append(context.record(Verdict.INCONCLUSIVE, message=message, details=trace_of(error)))
    except Exception as error:
        # A check may stumble over an answer that it has just found to be malformed.
        if not any(record.verdict == Verdict.FAIL for record in records):
            message = f"the check or the problem failed, not the subject: {describe(error)}"
            records.append(context.record(Verdict.ERROR, message=message, details=trace_of(error)))
    return records
