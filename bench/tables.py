"""The tables of a benchmark run, in Markdown. A row is one JSON line of snug-bench or torch_peers.py."""

from typing import Any

Row = dict[str, Any]
# Workloads whose peer is that of another.
SHARED_PEERS = {"gpt2_budgets": "gpt2_train", "moe_ragged_train": "moe_layer_train"}


def is_ours(row: Row) -> bool:
    return str(row["variant"]).startswith("snug")


def name_of(row: Row) -> str:
    return str(row["workload"] + row["variant"].removeprefix("snug"))


def memory(row: Row) -> int:
    """The peak, except that a CUDA graph's temporaries show only in what PyTorch has reserved."""
    return int(row["reserved_MiB"] if "graph" in row["variant"] or "peak_MiB" not in row else row["peak_MiB"])


def time_of(row: Row) -> str:
    """The median, and the range of the timings."""
    spread = f" ({row['min_ms']:.4g}–{row['max_ms']:.4g})" if "min_ms" in row else ""
    return f"{row['ms']:.4g}{spread}" if "ms" in row else ""


def rivals_of(ours: Row, rows: list[Row]) -> list[Row]:
    rivals = [
        row for row in rows if row["workload"] == ours["workload"] and not is_ours(row) and "error" not in row
    ]
    rivals = [row for row in rivals if ("ms" in row) == ("ms" in ours)]
    return [row for row in rivals if ours["variant"].endswith(row["variant"])] or rivals


def speed_line(ours: Row, rows: list[Row]) -> list[str]:
    if "error" in ours:
        return [name_of(ours), f"failed: {ours['error']}"]
    rivals = rivals_of(ours, rows)
    cells = [name_of(ours), time_of(ours), "", "", "", f"{memory(ours):,}", ""]
    if rivals:
        cells[6] = f"{min(map(memory, rivals)):,}"
    if (timed := [row for row in rivals if "ms" in row]) and "ms" in ours:
        fastest = min(timed, key=lambda row: float(row["ms"]))
        cells[2:5] = time_of(fastest), fastest["variant"], f"{fastest['ms'] / ours['ms']:.2f}×"
    return cells


def table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *lines))


def speed_table(rows: list[Row]) -> str:
    header = [
        "Workload",
        "snug ms",
        "PyTorch ms",
        "Its fastest variant",
        "Speed",
        "snug MiB",
        "PyTorch's least MiB",
    ]
    ours = [row for row in rows if is_ours(row) and ("reserved_MiB" in row or "error" in row)]
    shown = [row for row in ours if "ms" in row or "error" in row or rivals_of(row, rows)]
    return table(header, [speed_line(row, rows) for row in shown])


def budget_table(rows: list[Row]) -> str:
    """Each budget against PyTorch's fastest variant that fits it, or its leanest if none does."""
    timed = [row for row in rows if "ms" in row]
    lines = []
    for ours in timed:
        rivals = [row for row in timed if row["workload"] == ours["workload"] and not is_ours(row)]
        if not ours.get("budget_MiB") or not rivals:
            continue
        fitting = [row for row in rivals if memory(row) <= ours["budget_MiB"]]
        rival = min(fitting, key=lambda row: float(row["ms"])) if fitting else min(rivals, key=memory)
        size = f"{memory(rival):,}" + ("" if fitting else ", over the budget")
        speed = f"{rival['ms'] / ours['ms']:.2f}×"
        lines.append([name_of(ours), rival["variant"], time_of(rival), size, speed])
    return table(["Workload", "PyTorch's variant", "Its ms", "Its MiB", "Speed"], lines)


def plan_table(rows: list[Row]) -> str:
    """The plans that were made without a GPU, against what the GPU then counted."""
    plans = {name_of(row): row for row in rows if "plan_s" in row}
    lines = []
    for row in rows:
        if "ledger_bytes" not in row or name_of(row) not in plans:
            continue
        plan = plans[name_of(row)]
        peak, beyond = plan["plan_bytes"], row["driver_bytes"] - plan["plan_bytes"]
        lines.append(
            [
                name_of(row),
                f"{peak:,}",
                f"{row['ledger_bytes'] - peak:+,}",
                f"{peak / plan['lower_bound_bytes'] - 1:.2%}" if "lower_bound_bytes" in plan else "",
                f"{row['overhead_MiB']:,} ({row['rounding_bytes'] / 2**20:.0f})",
                f"{beyond / peak:+.2%}",
            ]
        )
    header = [
        "Workload",
        "Planned bytes",
        "Ledger",
        "Above the lower bound",
        "Overhead (rounding), MiB",
        "Driver",
    ]
    return table(header, lines)


def model_table(rows: list[Row]) -> str:
    """The time that each plan expected, against the time that it took."""
    timed = [row for row in rows if "expected_ms" in row and "ms" in row]
    errors = [row["expected_ms"] / row["ms"] - 1 for row in timed]
    lines = [
        [name_of(row), f"{row['expected_ms']:.4g}", time_of(row), f"{error:+.0%}"]
        for row, error in zip(timed, errors, strict=True)
    ]
    close = sum(abs(error) <= 0.25 for error in errors)
    header = ["Workload", "Expected ms", "Measured ms", "Error"]
    return f"{table(header, lines)}\n\n{close} of {len(timed)} are within 25%."
