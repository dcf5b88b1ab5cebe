import logging

from fastapi import APIRouter

log = logging.getLogger(__name__)
router = APIRouter()


@router.get("/{number}")
def read(number: int):
    log.warning("note %s is old", number)
    return {"share": 1 / number}
