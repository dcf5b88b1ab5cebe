"""Size the thread pools of numeric libraries. Each would start a thread for every CPU it sees."""

from collections.abc import Mapping

SIZED = (
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# These fall back on OMP_NUM_THREADS. If we set them, they would override the user's value of it.
FOLLOWERS = ("BLIS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OPENBLAS_NUM_THREADS")
VARIABLES = (*SIZED, *FOLLOWERS)


def chosen(environ: Mapping[str, str]) -> dict[str, str]:
    """The sizes that the user has set."""
    return {name: environ[name] for name in VARIABLES if environ.get(name)}


def sizes(environ: Mapping[str, str], share: int) -> dict[str, str]:
    return dict.fromkeys(SIZED, str(share)) | chosen(environ)


def explanation(environ: Mapping[str, str], share: int) -> str:
    exceptions = ", ".join(f"{name} is {size}" for name, size in chosen(environ).items())
    usual = f"native threads: {share} a worker"
    return f"{usual} (but {exceptions})" if exceptions else usual
