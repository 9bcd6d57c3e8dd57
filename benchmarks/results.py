"""Reading 100,000 results of each harness, beside parsing the same files with orjson and doing nothing with them.

Reading includes the folder's digest. It exits 1 if that takes over twice as long, in CPU time.

python benchmarks/results.py [RESULTS]
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import orjson

from rl_gate.ingest.benchmarks.reading import read_results

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile

RESULTS, REPEATS, MOST = 100_000, 5, 2.0
# Each harness's own output is the pattern for its rows.
KEPT = Path(__file__).parent.parent / "tests/engines/harnesses/results"


def kept(pattern):
    return min(KEPT.glob(pattern))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def parse_lines(path):
    with path.open("rb") as file:
        for line in file:
            orjson.loads(line)


def plain_rows(folder, scores):
    path = folder / "results.jsonl"
    write_lines(path, ({"benchmark": "tickets", "task": f"t-{n}", "score": score} for n, score in enumerate(scores)))
    return lambda: parse_lines(path)


def lm_eval(folder, scores):
    totals, rows = kept("lm_eval/limit/*/results_*"), kept("lm_eval/limit/*/samples_*")
    summary, row = json.loads(totals.read_text()), json.loads(rows.read_text().partition("\n")[0])
    summary["results"]["copy"] = {f"exact_match,{row['filter']}": sum(scores) / len(scores)}
    summary["n-samples"]["copy"] = {"original": len(scores), "effective": len(scores)}
    (folder / totals.name).write_text(json.dumps(summary))
    write_lines(folder / rows.name, (row | {"doc_id": n, "exact_match": score} for n, score in enumerate(scores)))
    return lambda: parse_lines(folder / rows.name)


def inspect_log(scores):
    """The header, and each sample's summary."""
    with zipfile.ZipFile(kept("inspect/base/*.eval")) as archive:
        header, summaries = (json.loads(archive.read(name)) for name in ("header.json", "summaries.json"))
    header["eval"]["dataset"] |= {"samples": len(scores), "sample_ids": list(range(len(scores)))}
    header["results"] |= {"total_samples": len(scores), "completed_samples": len(scores)}
    header["results"]["scores"][0]["metrics"]["accuracy"]["value"] = sum(scores) / len(scores)
    sample = next(each for each in summaries if each["id"] == 3)
    grades = [{"match": sample["scores"]["match"] | {"value": grade}} for grade in "IC"]
    return header, [sample | {"id": n, "scores": grades[int(score)]} for n, score in enumerate(scores)]


def inspect_eval(folder, scores):
    header, samples = inspect_log(scores)
    # Each sample is read too, as only its events show an answer from the cache.
    with zipfile.ZipFile(kept("inspect/base/*.eval")) as archive:
        whole = archive.read("samples/3_epoch_1.json")
    with zipfile.ZipFile(path := folder / "log.eval", "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", orjson.dumps(header))
        archive.writestr("summaries.json", orjson.dumps(samples))
        for sample in samples:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", whole)

    def parse():
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                orjson.loads(archive.read(entry))

    return parse


def inspect_json(folder, scores):
    header, samples = inspect_log(scores)
    (path := folder / "2026-01-01T00-00-00_log.json").write_bytes(orjson.dumps(header | {"samples": samples}))
    return lambda: orjson.loads(path.read_bytes())


def harbor(folder, scores):
    job, trial = kept("harbor/whole/job"), json.loads(kept("harbor/whole/job/solved*/result.json").read_text())
    (folder / "config.json").write_bytes((job / "config.json").read_bytes())
    totals = json.loads((job / "result.json").read_text()) | {"n_total_trials": len(scores)}
    (folder / "result.json").write_text(json.dumps(totals))
    for n, score in enumerate(scores):
        own = trial | {"task_name": f"t-{n}", "verifier_result": {"rewards": {"reward": score}}}
        (folder / f"t-{n}").mkdir()
        (folder / f"t-{n}/result.json").write_bytes(orjson.dumps(own, option=orjson.OPT_INDENT_2))

    def parse():
        for path in folder.glob("*/result.json"):
            orjson.loads(path.read_bytes())

    return parse


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(write, folder, scores):
    parse = write(folder, scores)
    (benchmark,) = read_results(str(folder)).benchmarks.values()
    (score,) = benchmark.scores.values()
    if benchmark.incomplete or sum(score.values) != sum(scores):
        sys.exit(f"{write.__name__} was misread.")
    pairs = [(seconds(lambda: read_results(str(folder))), seconds(parse)) for _ in range(REPEATS)]
    return map(min, zip(*pairs, strict=True))


def main(count):
    draw, ratios = random.Random(0), []
    scores = [float(draw.random() < 0.6) for _ in range(count)]
    print(f"| {count:,} results | Reading, s | orjson, s | Ratio |\n{'|---' * 4}|")
    for write in (plain_rows, lm_eval, inspect_eval, inspect_json, harbor):
        with tempfile.TemporaryDirectory() as scratch:
            reading, parsing = measure(write, Path(scratch), scores)
        ratios.append(reading / parsing)
        print(f"| {write.__name__} | {reading:.3f} | {parsing:.3f} | {ratios[-1]:.2f} |", flush=True)
    if max(ratios) > MOST:
        sys.exit(f"Reading takes over {MOST:g} times as long as parsing.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else RESULTS)
