"""Why a build failed, in a few lines, and what to do."""

import re

from portside.errors import BadInput, Failure
from portside.redact import redact

NO_PYTHON = "portside: no fitting Python"
_ANOTHER_BASE = "Set PORTSIDE_BASE_IMAGE to a Debian-like image with Python 3.11 or later, or unset it."
_FULL = re.compile(r"no space left|ENOSPC|enough free space|disk quota exceeded", re.IGNORECASE)
_UNTRUSTED = re.compile(r"certificate|UnknownIssuer", re.IGNORECASE)
_PASSWORD = re.compile(r"(?<=://)[^/\s]+@")


def quoting(headline: str, said: str) -> str:
    lines = [line.strip() for line in _PASSWORD.sub("[secret]@", redact(said)).splitlines() if line.strip()]
    return "\n  ".join([headline, *(line[:240] for line in lines[-5:])])


def checked_base(base: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/@-]{0,254}", base, re.ASCII):
        raise BadInput("PORTSIDE_BASE_IMAGE is not the name of an image.", _ANOTHER_BASE)
    return base


def _disk_full(said: str) -> Failure | None:
    if not _FULL.search(said):
        return None
    return Failure(
        quoting("The disk that holds the images is full:", said),
        "Make room there, then try again. `podman system df` or `docker system df` shows what takes it.",
    )


def of_pull(base: str, said: str) -> Failure:
    return _disk_full(said) or Failure(
        quoting(f"Cannot pull the base image {base}:", said),
        "Check that the engine itself can reach that registry, or set PORTSIDE_BASE_IMAGE to a copy that it can.",
    )


def of_stage(label: str, parent: str, said: str, remedy: str = "") -> Failure:
    """`remedy` is the installer's own, if it gave one."""
    if NO_PYTHON in said or re.search(r"/bin/sh\W.*(no such file|not found in)", said, re.IGNORECASE):
        return Failure(f"The base image {parent} lacks a shell or Python 3.11 or later.", _ANOTHER_BASE)
    if _UNTRUSTED.search(said) and re.search(r"verif|invalid|not trusted|self.signed|issuer", said, re.IGNORECASE):
        remedy = "Set SSL_CERT_FILE to your company's CA, then try again."
    return _disk_full(said) or Failure(
        quoting(f"Cannot put {label} into the image:", said),
        remedy or "Check that containers can reach Debian's packages, PyPI and npm (HTTPS_PROXY), then try again.",
    )


def of_commit(label: str, said: str) -> Failure:
    return _disk_full(said) or Failure(
        quoting(f"Cannot save the image with {label}:", said), "Check the engine and its disk, then try again."
    )


def of_push(reference: str, said: str) -> Failure:
    host = reference.partition("/")[0]
    refused = re.search(r"unauthorized|denied|authentication|no basic auth", said, re.IGNORECASE)
    return Failure(
        quoting(f"Cannot push {reference}:", said),
        f"Sign in with `podman login {host}` or `docker login {host}`, then try again."
        if refused
        else "Check PORTSIDE_REGISTRY, and that this machine can reach it. Only one on localhost may be plain HTTP.",
    )
