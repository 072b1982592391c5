"""Accuracy against speed for DistilBERT on SST-2, after `prune`, beside dense ONNX Runtime.

    python bench/pruning.py prune TRAIN TEST FOLDER [SETTING...]
    python bench/pruning.py race TEST FOLDER PAGE
    python bench/pruning.py embed TRAIN TEST [SETTING...]

TRAIN and TEST are gzipped text with a sentence, a tab and a label of 0 or 1 on each line. Pruning
reads no labels. A setting is sparsity,run,epochs, as in 0.8,4,1. `prune` keeps each model and its
accuracy in FOLDER. `race` times all that are there, and writes a table into PAGE and a plot beside
it. `embed` prunes MiniLM, and compares its embeddings with the dense ones.

It needs transformers, and for the first two onnx and onnxruntime.
"""

import argparse
import copy
import gzip
import json
import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

import report
import tilewise.torch as twt

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
SETTINGS = "0.5,4,0", "0.6,4,0", "0.7,4,1", "0.8,1,0", "0.8,1,1", "0.8,4,1", "0.9,1,1"
TYPES = {"f32": None, "int8": "int8"}
BATCH, ROUNDS = 32, 3

Batch = dict[str, Tensor]
Call = Callable[[Batch], Tensor]


def sentences(path: Path, name: str) -> tuple[list[Batch], Tensor]:
    """In batches of like lengths, which need little padding, and their labels."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with gzip.open(path, "rt") as lines:
        rows = [line.rstrip().split("\t") for line in lines]
    rows.sort(key=lambda row: len(tokenizer.tokenize(row[0])))
    options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
    parts = ([text for text, _ in rows[i : i + BATCH]] for i in range(0, len(rows), BATCH))
    labels = torch.tensor([int(label) for _, label in rows])
    return [dict(tokenizer(part, **options)) for part in parts], labels


def classifier(**options: str) -> nn.Module:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(CLASSIFIER, **options)
    return model.eval().requires_grad_(False)


def pruned(model: nn.Module, batches: list[Batch], setting: str) -> dict[str, float]:
    """Prunes it, and returns the setting with the minutes that it took."""
    sparsity, run, epochs = map(json.loads, setting.split(","))
    cpu, wall = time.process_time(), time.perf_counter()
    twt.prune(model, batches, sparsity, run=run, epochs=epochs)
    minutes = {"cpu": (time.process_time() - cpu) / 60, "wall": (time.perf_counter() - wall) / 60}
    return {"sparsity": sparsity, "run": run, "epochs": epochs} | minutes


def ours(model: nn.Module, kind: str, compiled: bool) -> Call:
    model = twt.sparsify(copy.deepcopy(model), quantize=TYPES[kind])
    model = torch.compile(model, backend="tilewise") if compiled else model
    return torch.inference_mode()(lambda batch: model(**batch).logits)


def peer(folder: Path, kind: str) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # between calls
    session = onnxruntime.InferenceSession(folder / f"{kind}.onnx", options)
    return lambda x: torch.from_numpy(session.run(None, {k: v.numpy() for k, v in x.items()})[0])


class Exported(nn.Module):
    """With attention as plain products and an additive mask, which is the least work in ONNX."""

    def __init__(self) -> None:
        super().__init__()
        self.model = classifier(attn_implementation="eager")

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids, (attention_mask[:, None, None] - 1) * 1e9).logits


def export(folder: Path, batch: Batch) -> None:
    from onnxruntime.quantization import quantize_dynamic

    axes = {name: {0: "batch", 1: "length"} for name in batch}
    options = {"input_names": list(batch), "dynamic_axes": axes, "opset_version": 17}
    floats = folder / "f32.onnx"
    torch.onnx.export(Exported().eval(), tuple(batch.values()), floats, dynamo=False, **options)
    options = {"op_types_to_quantize": ["MatMul", "Gemm"], "per_channel": True}
    quantize_dynamic(floats, folder / "int8.onnx", reduce_range=True, **options)


def accuracy(call: Call, batches: list[Batch], labels: Tensor) -> float:
    return float((torch.cat([call(batch).argmax(1) for batch in batches]) == labels).float().mean())


def prune(train: Path, test: Path, folder: Path, settings: list[str]) -> None:
    lessons, tests = sentences(train, CLASSIFIER)[0], sentences(test, CLASSIFIER)
    folder.mkdir(parents=True, exist_ok=True)
    for setting in settings:
        if setting == "dense":
            export(folder, tests[0][0])
            row = {kind: accuracy(peer(folder, kind), *tests) for kind in TYPES}
        else:
            row = pruned(model := classifier(), lessons, setting)
            torch.save(model.state_dict(), folder / f"{setting}.pt")
            row |= {kind: accuracy(ours(model, kind, False), *tests) for kind in TYPES}
        (folder / f"{setting}.json").write_text(json.dumps(row))
        print(setting, row, flush=True)


def rates(calls: dict[tuple[str, str], Call], batches: list[Batch]) -> dict[tuple[str, str], float]:
    """Sentences a second. The calls take turns, and each one's shortest time for a batch counts."""
    seconds = {key: [math.inf] * len(batches) for key in calls}
    for _ in range(ROUNDS):
        for key, call in calls.items():
            for i, batch in enumerate(batches):
                start = time.perf_counter()
                call(batch)
                seconds[key][i] = min(seconds[key][i], time.perf_counter() - start)
    count = sum(len(batch["input_ids"]) for batch in batches)
    return {key: count / sum(times) for key, times in seconds.items()}


def described(row: dict) -> str:
    if "sparsity" not in row:
        return "ONNX Runtime"
    runs = f" in {row['run']}s" * (row["run"] > 1)
    return f"{row['sparsity']:.0%}{runs}{', one shot' * (not row['epochs'])}"


def plot(rows: dict[str, dict], speeds: dict[tuple[str, str], float]) -> str:
    """A line for each model, from its f32 point to its int8 one."""
    percents = [100 * row[kind] for row in rows.values() for kind in TYPES]
    low, high = math.floor(min(percents) - 0.2), math.ceil(max(percents) + 0.2)
    step = 10 ** math.floor(math.log10(max(speeds.values()) / 1.5))
    most = 1.25 * max(speeds.values())

    def x(speed: float) -> float:
        return round(60 + 640 * speed / most, 1)

    def y(percent: float) -> float:
        return round(40 + 340 * (high - percent) / (high - low), 1)

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="430" font-family="sans-serif" '
        'font-size="13"><rect width="100%" height="100%" fill="white"/>',
        '<text x="60" y="22">Accuracy on SST-2, in f32 (hollow) and int8 (filled)</text>',
        '<text x="380" y="420" text-anchor="middle">sentences a second</text>',
    ]
    for tick in range(low, high + 1):
        parts.append(f'<path d="M60 {y(tick)}H700" stroke="#eee"/>')
        parts.append(f'<text x="52" y="{y(tick) + 4}" text-anchor="end">{tick}%</text>')
    for tick in range(0, int(most), step):
        parts.append(f'<path d="M{x(tick)} 40V380" stroke="#eee"/>')
        parts.append(f'<text x="{x(tick)}" y="398" text-anchor="middle">{tick}</text>')
    for name, row in rows.items():
        colour = "#c53030" if name == "dense" else "#2b6cb0" if row["epochs"] else "#888"
        (x0, y0), (x1, y1) = ((x(speeds[name, kind]), y(100 * row[kind])) for kind in TYPES)
        parts.append(
            f'<g stroke="{colour}" fill="{colour}"><path d="M{x0} {y0}L{x1} {y1}" opacity="0.3"/>'
            f'<circle cx="{x0}" cy="{y0}" r="4" fill="white"/><circle cx="{x1}" cy="{y1}" r="4"/>'
            f'<text x="{x1 + 8}" y="{y1 + 4}" stroke="none">{described(row)}</text></g>'
        )
    return "\n".join([*parts, "</svg>\n"])


def write(page: Path, rows: dict[str, dict], speeds: dict[tuple[str, str], float]) -> None:
    lines = [("zeros", "pruning", "f32", "a second", "int8", "a second", "against dense int8")]
    for name, row in rows.items():
        took = f"{row['cpu']:.1f} min" if "cpu" in row else ""
        figures = (x for kind in TYPES for x in (f"{row[kind]:.1%}", f"{speeds[name, kind]:.0f}"))
        gain = speeds[name, "int8"] / speeds["dense", "int8"]
        lines.append((described(row), took, *figures, f"{gain:.2f}x"))
    picture = page.parent / "figures" / "pruning.svg"
    picture.parent.mkdir(exist_ok=True)
    picture.write_text(plot(rows, speeds), encoding="utf-8")
    figures = f"{report.table(*lines)}\n\n![Accuracy against speed](figures/{picture.name})"
    report.put(page, "pruning.py", f"{report.machine()}.\n\n{figures}")


def race(test: Path, folder: Path, page: Path) -> None:
    paths = [folder / "dense.json", *sorted(folder.glob("0*.json"))]
    rows = {path.stem: json.loads(path.read_text()) for path in paths}
    calls, model = {("dense", kind): peer(folder, kind) for kind in TYPES}, classifier()
    torch.compiler.config.recompile_limit = 4 * len(rows)  # the models share their code
    for name in list(rows)[1:]:
        model.load_state_dict(torch.load(folder / f"{name}.pt"))
        calls |= {(name, kind): ours(model, kind, True) for kind in TYPES}
    write(page, rows, rates(calls, sentences(test, CLASSIFIER)[0][3::7]))


def embed(train: Path, test: Path, settings: list[str]) -> None:
    lessons, tests = (sentences(path, EMBEDDER)[0] for path in (train, test))
    dense = transformers.AutoModel.from_pretrained(EMBEDDER).eval().requires_grad_(False)

    def embeddings(model: nn.Module) -> Tensor:
        return torch.cat([(model(**x)[0] * x["attention_mask"][..., None]).sum(1) for x in tests])

    exact = embeddings(dense)
    for setting in settings:
        row = pruned(model := copy.deepcopy(dense), lessons, setting)
        cosines = torch.cosine_similarity(embeddings(twt.sparsify(model)), exact)
        print(row, f"cosine: mean {cosines.mean():.3f}, least {cosines.min():.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for command, paths, settings in (
        (prune, "train test folder", ["dense", *SETTINGS]),
        (race, "test folder page", None),
        (embed, "train test", ["0.5,1,0", "0.8,1,0", "0.8,1,1"]),
    ):
        own = commands.add_parser(command.__name__)
        own.set_defaults(command=command)
        for path in paths.split():
            own.add_argument(path, type=Path)
        if settings:
            own.add_argument("settings", nargs="*", default=settings)
    options = vars(parser.parse_args())
    options.pop("command")(**options)
