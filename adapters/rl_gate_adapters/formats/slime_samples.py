"""The fields of slime's `Sample.to_dict()`, which Miles and yeto's completed groups share."""

from typing import Any

from rl_gate_adapters.formats.outcomes import as_dict, flag, small, task_name, whole

_STATUSES = {None: "ok", "completed": "ok", "truncated": "ok", "aborted": "aborted", "pending": "aborted"}


def outcome_fields(saved: dict[Any, Any]) -> dict[str, Any]:
    status = saved.get("status")
    status = small(getattr(status, "label", None) or status)  # The enum member itself may have been saved.
    status = status.strip().lower() if isinstance(status, str) else status
    ending = _STATUSES.get(status, "error") if isinstance(status, str | None) else "error"
    if status == "pending" and saved.get("reward") is not None:  # A custom generate function may never set it.
        ending = "ok"
    metadata = as_dict(saved.get("metadata"))
    task = task_name(metadata.get("rlf_task_id"))
    return {
        "task_id": task_name(metadata.get("task_id")) if task is None else task,
        "status": None if ending == "ok" else ending,
        "error": None if ending == "ok" else f"the sample's status is {status}",
        "truncated": status == "truncated" if status in ("completed", "truncated") else None,
        "trained": False if flag(saved.get("remove_sample")) else None,
        "length": whole(saved.get("response_length")),
    }
