"""Fetches a file of a Hugging Face repository, or of a directory that mirrors one."""

from pathlib import Path

from siamjax.errors import InputError

_MAX_TIMEOUT_SECONDS = 24 * 60 * 60


def fetch_file(source: str, name: str, revision: str | None = None) -> Path:
    """Returns the path of the file `name`, downloading it with a progress bar unless it is cached.

    Args:
      source: a directory, or a Hugging Face name such as "facebook/dinov2-small".
      name: the file's path within `source`.
      revision: a commit hash, whose cached files need no network access; None for the latest.
    """
    directory = Path(source).expanduser()
    if (directory / name).is_file():
        return directory / name
    if directory.is_dir():
        raise InputError(f"Cannot get {name} of {source!r}; expected a directory that contains it.")
    from huggingface_hub import constants, hf_hub_download  # Slow to import.

    # HF_HUB_ETAG_TIMEOUT overrides the `etag_timeout` argument, and a socket raises OverflowError
    # for a timeout above 24 days, which users set to mean "none".
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        return Path(hf_hub_download(source, name, revision=revision))
    except Exception as error:  # Its HTTP clients' errors share no other base class.
        command = f"hf download {source} {name}" + (f" --revision={revision}" if revision else "")
        raise InputError(
            f"Cannot download {name} of {source!r} ({type(error).__name__}); expected access to "
            f"that repository at {constants.ENDPOINT}, or the cache that `{command}` fills on a "
            f"connected machine, copied to {constants.HF_HUB_CACHE}."
        ) from error
