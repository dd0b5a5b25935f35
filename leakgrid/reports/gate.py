"""The ceilings that a results folder was judged by, kept so that its report can be written again."""

from pathlib import Path

from pydantic import BaseModel

from leakgrid.core.errors import InputError
from leakgrid.core.files import write_atomically
from leakgrid.reports.ceilings import Verdict, judge, parse_ceilings
from leakgrid.reports.publish import publish
from leakgrid.reports.results import Results

FILE = "ceilings.json"


class Gate(BaseModel):
    ceilings: dict[str, float] = {}
    accept_loss_only: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Gate":
        try:
            gate = cls.model_validate_json((folder / FILE).read_bytes())
            parse_ceilings(gate.ceilings)
        except FileNotFoundError:
            return cls()
        except ValueError as error:
            raise InputError(
                f"{folder / FILE} is damaged; run the same command again to rebuild it"
            ) from error
        return gate

    def judge(self, results: Results) -> Verdict:
        return judge(results.records, self.ceilings, accept_loss_only=self.accept_loss_only)


def publish_judged(results: Results, gate: Gate) -> Verdict:
    """Write the results folder, with the verdict at the top of its report."""
    verdict = gate.judge(results)
    if gate.ceilings:
        write_atomically(results.folder / FILE, gate.model_dump_json())
    else:
        (results.folder / FILE).unlink(missing_ok=True)
    publish(results, first=[verdict.section()])
    return verdict
