"""`bridgecore translate`"""

from argparse import Namespace
from dataclasses import fields

import bridgecore
from bridgecore.model.files import FileTranslation, translate_files
from bridgecore.model.inputs import Translation


def run(options: Namespace) -> None:
    names = {field.name for field in fields(Translation)} & vars(options).keys()
    asked = Translation.of(**{name: getattr(options, name) for name in names})
    job = FileTranslation(bridgecore.load(options.model), asked, options.input, options.guide)
    translate_files(job, options.out, options.format, options.overwrite)
    if not job.model.lineage.get("finished", True):
        job.notes.append(f"{options.model} has not finished training")
    for note in job.notes:
        print(f"note: {note}")
    count = len(job.source)
    print(f"translated {count:,} sample{'s' * (count > 1)} into {options.out}")
