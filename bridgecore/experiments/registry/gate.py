"""A challenger becomes champion only by beating the controls and the champion in validation."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from mlflow import MlflowClient

from bridgecore.data.holding_out import fingerprints
from bridgecore.data.splits import Split
from bridgecore.data.store import Store
from bridgecore.data.supervision import Rows, Supervision, reveal
from bridgecore.errors import BridgecoreError
from bridgecore.estimates.estimate import HeldOut
from bridgecore.evaluation.benchmark import check_fit
from bridgecore.experiments.registry.qualifying import qualifies
from bridgecore.experiments.registry.versions import champion, crown, fetch
from bridgecore.modalities.domains import SIDES, Direction
from bridgecore.model.model import Model
from bridgecore.stamps import damaged
from bridgecore.training.loader import Loader
from bridgecore.training.runs import Checkpoint, read_unbiased
from bridgecore.training.validation import Validator

_VERDICT, _SEEN, _GUESSES = "bridgecore.verdict", "training-samples.npy", "held-out.npz"
_UNBIASED = "held-out.safetensors"
FEWEST_UNSEEN = 5


def challenge(client: MlflowClient, name: str, version: int, store: Store, trial: Path) -> str:
    """Returns the verdict. A version challenges once, so running again undoes no rollback.

    `trial` is the challenger's run folder.
    """
    entry = client.get_model_version(name, str(version))
    if verdict := entry.tags.get(_VERDICT):
        return f"judged before: {verdict}"
    prints = {side: fingerprints(store.samples[side]) for side in SIDES}
    unbiased, fitted = read_unbiased(trial), Checkpoint.read(trial).estimates.held_out
    challenger = unbiased or Model.open(trial)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _note_what_it_saw(store, prints, fitted, folder / "ours")
        if unbiased:  # an ensemble is judged as it was before it trained on the validation pairs
            unbiased.save(folder / "ours" / _UNBIASED)
        client.log_artifacts(str(entry.run_id), str(folder / "ours"))
        request, holder = challenger.lineage["request"], champion(client, name)
        data = reveal(store, request["rho"], request["protocol"])
        wins, found = qualifies(challenger, fitted, store, data)
        verdict = f"it is the first champion: {found}"
        if not wins:
            place = f"does not replace version {holder}" if holder else "is not the champion"
            verdict = f"it {place}: {found}; `rollback --to {version}` crowns it anyway"
        elif holder not in (None, version):
            run, seen = str(client.get_model_version(name, str(holder)).run_id), np.empty(0, "S12")
            logged, guesses = {each.path for each in client.list_artifacts(run)}, {}
            try:
                if _SEEN in logged:
                    seen = np.load(client.download_artifacts(run, _SEEN, scratch))
                if _GUESSES in logged:
                    guesses = _held_out(client.download_artifacts(run, _GUESSES, scratch), prints)
            except (ValueError, EOFError, BadZipFile) as error:
                raise damaged(Path(f"{name} version {holder}'s artifacts"), error) from error
            unseen = {side: ~np.isin(prints[side], seen) for side in SIDES}
            if _UNBIASED in logged:
                models = [
                    challenger,
                    Model.open(Path(client.download_artifacts(run, _UNBIASED, scratch))),
                ]
            else:
                models = [challenger, fetch(f"models:/{name}/{holder}")]
            wins, found = _compare(models, [fitted, guesses], store, _without_seen(data, unseen))
            verdict = f"it {'replaces' if wins else 'does not replace'} version {holder}: {found}"
    if wins and holder != version:
        crown(client, name, version)
    client.set_model_version_tag(name, str(version), _VERDICT, verdict)
    return verdict


def _note_what_it_saw(
    store: Store, prints: dict[str, np.ndarray], fitted: dict[str, HeldOut], folder: Path
) -> None:
    """For later challenges: the training samples' fingerprints. An estimate has seen the validation
    pairs too, so its held-out guesses for those go along."""
    folder.mkdir()
    np.save(folder / _SEEN, np.concatenate([prints[s][store.rows(s, Split.TRAIN)] for s in SIDES]))
    arrays: dict[str, Any] = {}
    for way in (way for way in Direction if way.end in fitted):
        rows, guesses = (each.numpy() for each in fitted[way.end])
        kept = store.splits[way.start][rows] == Split.VALIDATION
        arrays |= {f"{way.label}.inputs": prints[way.start][rows[kept]], way.label: guesses[kept]}
    np.savez(folder / _GUESSES, **arrays)


def _held_out(file: str, prints: dict[str, np.ndarray]) -> dict[str, HeldOut]:
    """A champion's held-out guesses, by the rows that their inputs have in this store."""
    found = {}
    with np.load(file) as arrays:
        for way in (way for way in Direction if way.label in arrays):
            places = {key: at for at, key in enumerate(arrays[f"{way.label}.inputs"])}
            if len(rows := np.flatnonzero(np.isin(prints[way.start], list(places)))):
                guesses = arrays[way.label][[places[key] for key in prints[way.start][rows]]]
                found[way.end] = HeldOut(torch.from_numpy(rows), torch.from_numpy(guesses))
    return found


def _compare(
    models: list[Model],
    held_out: list[dict[str, HeldOut]],
    store: Store,
    data: Supervision,
) -> tuple[bool, str]:
    challenger, holder = models
    ours, theirs = (model.translator.spec for model in (challenger, holder))
    way, scores = holder.translator.directions[0], []
    try:
        check_fit(holder, store)
        resized = (
            theirs.whole or not theirs.task.modality.windowed
        ) and ours.windows != theirs.windows
        latents = (ours.codecs.frozen or theirs.codecs.frozen) and ours.codecs != theirs.codecs
        if (
            resized
            or latents
            or ours.aim != theirs.aim
            or way not in challenger.translator.directions
        ):
            raise BridgecoreError("they do different jobs")
    except BridgecoreError as error:
        return False, f"the two cannot be compared, since {error}; `rollback --to` sets it by hand"
    for translator, guesses in zip((m.translator for m in models), held_out, strict=True):
        codecs = {side: translator.codec(side) for side in data.task.domains}
        loader = Loader(data, codecs, ours.windows, flip=False)
        loader.held_out = guesses
        validator = Validator(loader, translator)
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
