"""Each record's figures, curves and pictures, for TensorBoard."""

import shutil

from leakgrid.core.record import Record
from leakgrid.reports.folder import LOGS, make_folder
from leakgrid.reports.render import slug
from leakgrid.reports.results import Results
from leakgrid.utils.images import stretch

MOST_IMAGES = 40


def write_tensorboard(results: Results) -> None:
    folder = results.folder / LOGS
    shutil.rmtree(folder, ignore_errors=True)
    make_folder(results.folder, LOGS)
    for number, record in enumerate(results.records):
        if record.status == "ok":
            name = f"{number}-{slug(' '.join(record.cell))}-seed{record.seed}"
            _write(results, record, str(folder / name))


def _write(results: Results, record: Record, folder: str) -> None:
    from torch.utils.tensorboard import SummaryWriter

    evidence = results.tensors(record.evidence)
    with SummaryWriter(folder, max_queue=10_000) as writer:
        for name, value in record.metrics.items():
            if isinstance(value, float):
                writer.add_scalar(f"result/{name}", value)
        for figures in record.details.get("training", {}).get("history", []):
            for name, value in figures.items():
                if isinstance(value, float):
                    writer.add_scalar(f"by_epoch/{name}", value, figures["epoch"])
        curves = {k.removeprefix("curve/"): t.tolist() for k, t in evidence.items() if k.startswith("curve/")}
        score = record.details.get("score", {})
        curves |= {name.removesuffix("_curve"): score[name] for name in score if name.endswith("_curve")}
        pictures = [name for question in results.questions for name in question.pictures]
        for name, curve in curves.items():
            for queries, value in curve:
                writer.add_scalar(f"by_queries/{name}", value, int(queries))
        for name, images in (evidence | results.tensors(record.answers)).items():
            if name in pictures and images.shape[1] in (1, 3):
                writer.add_images(name, (stretch(images[:MOST_IMAGES]) + 1) / 2)
