"""Upgrades stored configurations from format 1 to format 2, in memory and without importing JAX."""

from typing import Any

# Format-1 kind to format-2 kind.
_RENAMED_KINDS: dict[str, str] = {
    "glide": "skip-inference",
    "look-twice": "cascade-search",
    "hold-still": "freeze-static-box",
    "lost-and-found": "search-tiles",
    "avoid-lookalikes": "suppress-distractors",
    "decide": "select-action",
    "learned-judge": "learned-selector",
    "threshold-judge": "threshold-selector",
}

# By format-1 kind: format-1 field name to format-2 field name.
_RENAMED_FIELDS: dict[str, dict[str, str]] = {
    "box-regression": {"visible_above": "visible_threshold"},
    "scale-pyramid": {"visible_above": "visible_threshold", "even_odds": "score_midpoint"},
    "mask-regression": {"visible_above": "visible_threshold", "mask_above": "mask_threshold"},
    "glide": {
        "glide_frames": "max_skipped_frames",
        "glide_above": "skip_similarity_threshold",
        "growth_below": "scale_change_threshold",
        "lead_above": "alignment_threshold",
        "agree_above": "agreement_threshold",
        "sure_above": "skip_score_threshold",
        "stagger": "search_offset",
    },
    "look-twice": {
        "centre": "center_fraction",
        "doubt_below": "retry_threshold",
        "recent_trust": "recent_score_scale",
    },
    "hold-still": {"still_below": "static_threshold"},
    "lost-and-found": {
        "follow_above": "follow_threshold",
        "resume_above": "resume_threshold",
        "inspect_above": "inspect_threshold",
        "accept_above": "accept_threshold",
        "searches": "max_search_count",
    },
    "avoid-lookalikes": {
        "lookalike_above": "distractor_threshold",
        "same_above": "match_threshold",
    },
    "rerank-distractors": {"distractor_above": "proposal_threshold"},
    "decide": {"judge": "selector"},
    "threshold-judge": {"update_above": "update_threshold", "redetect_below": "redetect_threshold"},
    "update-template": {
        "first_share": "initial_template_weight",
        "only_sure": "require_confidence",
    },
    "pre-locate": {"move_share": "action_scale"},
    "correlation-filter": {"regularisation": "regularization"},
    "episodes": {"jolts": "jump_probability", "lookalikes": "distractors"},
    "pairs": {"grey": "grayscale"},
    "policy-gradient": {"judge": "selector"},
}

# The same for the named tuples in training checkpoints, by class name.
RENAMED_STATE_FIELDS = {
    "AgentState": {"optimiser": "optimizer_state"},
    "ReplayStep": {"following": "next_crop"},
}


def migrate_config(config: Any) -> Any:
    """Returns a copy of the format-1 JSON value `config` with format-2 kinds and field names.

    Third-party kinds keep their names and fields; built-in configurations nested in them are
    migrated. The caller checks and updates the file's `format` number.
    """
    if isinstance(config, list):
        return [migrate_config(item) for item in config]
    if not isinstance(config, dict):
        return config
    kind = str(config.get("kind"))
    field_names = _RENAMED_FIELDS.get(kind, {})
    migrated = {field_names.get(key, key): migrate_config(value) for key, value in config.items()}
    if kind in _RENAMED_KINDS:
        migrated["kind"] = _RENAMED_KINDS[kind]
    return migrated
