"""A challenger becomes champion only by beating the current one on the same validation data."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from mlflow import MlflowClient

from bridgecore.data.domains import SIDES
from bridgecore.data.prepare import fingerprints
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.data.supervision import Rows, Supervision, reveal
from bridgecore.errors import BridgecoreError
from bridgecore.evaluation.benchmark import check_fit
from bridgecore.experiments.registry import champion, crown, fetch
from bridgecore.model.model import Model
from bridgecore.objectives.feed import Feed
from bridgecore.training.validation import Validator

_VERDICT, _SEEN = "bridgecore.verdict", "training-samples.npy"
FEWEST_UNSEEN = 5


def challenge(client: MlflowClient, name: str, version: int, store: Store) -> str:
    """Returns the verdict. A version challenges once, so running again undoes no rollback."""
    entry = client.get_model_version(name, str(version))
    if verdict := entry.tags.get(_VERDICT):
        return f"judged before: {verdict}"
    prints = {side: np.array(fingerprints(store.samples[side])) for side in SIDES}
    with tempfile.TemporaryDirectory() as folder:
        np.save(
            file := Path(folder) / _SEEN,
            np.concatenate([prints[s][store.rows(s, Split.TRAIN)] for s in SIDES]),
        )
        client.log_artifact(str(entry.run_id), str(file))
        wins, verdict = True, "it is the first champion"
        if (holder := champion(client, name)) not in (None, version):
            run, seen = str(client.get_model_version(name, str(holder)).run_id), np.empty(0, "S12")
            if _SEEN in {each.path for each in client.list_artifacts(run)}:
                seen = np.load(client.download_artifacts(run, _SEEN, folder))
            models = [fetch(f"models:/{name}/{number}") for number in (version, holder)]
            unseen = {side: ~np.isin(prints[side], seen) for side in SIDES}
            wins, found = _duel(models[0], models[1], store, unseen)
            verdict = f"it {'replaces' if wins else 'does not replace'} version {holder}: {found}"
    if wins and holder != version:
        crown(client, name, version)
    client.set_model_version_tag(name, str(version), _VERDICT, verdict)
    return verdict


def _duel(
    challenger: Model, holder: Model, store: Store, unseen: dict[str, np.ndarray]
) -> tuple[bool, str]:
    ours, theirs = (model.translator.blueprint for model in (challenger, holder))
    request, way = challenger.lineage["request"], holder.translator.directions[0]
    try:
        check_fit(holder, store)
        resized = (theirs.whole or theirs.task.kind == "mixed") and ours.windows != theirs.windows
        latents = (ours.codecs.frozen or theirs.codecs.frozen) and ours.codecs != theirs.codecs
        if (
            resized
            or latents
            or ours.fuses != theirs.fuses
            or way not in challenger.translator.directions
        ):
            raise BridgecoreError("they do different jobs")
    except BridgecoreError as error:
        return False, f"the two cannot be compared, since {error}; `rollback --to` sets it by hand"
    data, scores = _without_seen(reveal(store, request["rho"], request["protocol"]), unseen), []
    for translator in (challenger.translator, holder.translator):
        codecs = {side: translator.codec(side) for side in data.task.domains}
        validator = Validator(Feed(data, codecs, ours.windows, flip=False), translator)
        if not validator.batches:
            return False, "there is no validation data to compare them on"
        scores.append(validator.score(translator, way))
    new, old = (float(each.mean()) for each in scores)
    return new < old, f"{new:.4f} against {old:.4f} on {len(scores[0]):,} validation samples"


def _without_seen(data: Supervision, unseen: dict[str, np.ndarray]) -> Supervision:
    """Changed data is split anew, so the champion may have trained on what now validates. If too
    little else is left, it keeps that advantage."""
    held = data.validation
    pairs = held.pairs[
        unseen["source"][held.paired("source")] | unseen["target"][held.paired("target")]
    ]
    lone = {side: rows[unseen[side][rows]] for side, rows in held.unpaired.items()}
    left = len(pairs) if len(held.pairs) else min(map(len, lone.values()))
    return replace(data, validation=Rows(pairs, lone)) if left >= FEWEST_UNSEEN else data
