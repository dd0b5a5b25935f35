"""The ceilings that a results folder was judged by, kept so that its report can be written again."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from leakgrid.core.record import Record
from leakgrid.gate.ceilings import Verdict, judge, parse_ceilings
from leakgrid.reports.folder import CEILINGS, write_result
from leakgrid.utils.errors import InputError


class Gate(BaseModel):
    ceilings: dict[str, float] = {}
    accept_loss_only: bool = False

    @classmethod
    def read(cls, folder: Path) -> "Gate":
        try:
            gate = cls.model_validate_json((folder / CEILINGS).read_bytes())
            parse_ceilings(gate.ceilings)
        except FileNotFoundError:
            return cls()
        except ValueError as error:
            raise InputError(
                f"{folder / CEILINGS} is damaged; run the grid or the audit again to rebuild it"
            ) from error
        return gate

    def write(self, folder: Path) -> None:
        if self.ceilings:
            write_result(folder, CEILINGS, self.model_dump_json())
        else:
            (folder / CEILINGS).unlink(missing_ok=True)

    def judge(self, records: Sequence[Record]) -> Verdict:
        return judge(records, self.ceilings, accept_loss_only=self.accept_loss_only)
