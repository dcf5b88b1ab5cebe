import logging

from flask import Blueprint

log = logging.getLogger(__name__)
notes = Blueprint("notes", __name__, url_prefix="/notes")


@notes.get("/<int:number>")
def read(number):
    log.warning("note %s is old", number)
    return {"share": 1 / number}
