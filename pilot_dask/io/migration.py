"""Reading the manifests of earlier formats. The tables and arrays beside them need no change."""

from typing import Any

from pilot_dask import schema

Manifest = dict[str, Any]
# The methods of format 1 that saw only the counts of states.
ON_COUNTS = ("pilot", "phemd", "proportions", "proportions-phate", "clr")


def upgraded(manifest: Manifest) -> Manifest:
    return _from_format_1(manifest) if manifest["format_version"] == 1 else manifest


def _from_format_1(manifest: Manifest) -> Manifest:
    """Format 1 kept the study among its facts, all in one flat mapping."""
    facts, parameters = manifest["facts"], manifest["parameters"]
    identity = dict(manifest["input"])
    source = {"location": identity.pop("location"), "fingerprint": identity.pop("fingerprint"), "identity": identity}
    study = _study(facts, parameters)
    additions = {
        command: addition | {"study": _study_of_addition(study, addition["parameters"])}
        for command, addition in manifest.get("additions", {}).items()
    }
    return manifest | {"input": source, "study": study, "facts": _facts(facts, parameters), "additions": additions}


def _study(facts: Manifest, parameters: Manifest) -> Manifest:
    # `distances` accepted --remove and did not use it.
    removed = parameters.get("remove") if "silhouette" in facts else None
    if removed:
        removed = schema.covariate_names([removed])[removed]
    return {
        "condition": facts.get("condition"),
        "control": facts.get("control"),
        "order": parameters.get("condition_order") or [],
        "subject": facts.get("subject"),
        "adjust": [name for name in facts.get("adjust", []) if name != removed],
        "removed": removed,
        # A condition was always levels.
        "categorical": [facts["condition"]] if facts.get("condition") else [],
        "design": parameters.get("design"),
        "term": parameters.get("term"),
        "contrast": parameters.get("contrast") or [],
    }


def _study_of_addition(study: Manifest, parameters: Manifest) -> Manifest:
    study = study | {"subject": parameters.get("subject_key") or study["subject"]}
    if parameters.get("adjust"):
        # It then adjusted for these alone, and not for a removed covariate.
        return study | {"adjust": parameters["adjust"], "removed": None}
    return study


def _facts(old: Manifest, parameters: Manifest) -> Manifest:
    facts = {"n_cells": old.get("n_cells"), "n_resamples": old.get("resamples")}
    facts["cell_map_axes"] = old.get("cell_map_axes")
    if "states" in old:
        facts["states"] = {
            "origin": old["states"],
            "space": old.get("state_space"),
            "n_fitted": old.get("n_fitted"),
            "annotation_ari": old.get("annotation_ari"),
        }
    if "distance" in old:
        method = parameters["method"]
        added = {"method": method, "only_counts": method in ON_COUNTS, "embedding": old.get("embedding")}
        facts["distance"] = old["distance"] | added
    if "silhouette" in old:
        facts["subgroups"] = {"silhouette": old["silhouette"]}
        facts["trajectory"] = {"n_leaves": old["n_leaves"], "root_rule": old["root_rule"]}
    return facts
