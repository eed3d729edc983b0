"""Why a build failed, in a few lines, and what to do."""

import re

from portside.errors import Failure, UsageError
from portside.redact import redact

NO_PYTHON = "portside: no fitting Python"
_BASE_REMEDY = "Set PORTSIDE_BASE_IMAGE to a Debian-like image with Python 3.11 or later, or unset it."
_DISK_FULL = re.compile(r"no space left|ENOSPC|enough free space|disk quota exceeded", re.IGNORECASE)
_TLS_ERROR = re.compile(r"certificate|UnknownIssuer", re.IGNORECASE)
_PASSWORD = re.compile(r"(?<=://)[^/\s]+@")


def format_error(headline: str, output: str) -> str:
    lines = [line.strip() for line in _PASSWORD.sub("[secret]@", redact(output)).splitlines() if line.strip()]
    return "\n  ".join([headline, *(line[:240] for line in lines[-5:])])


def validate_base(base: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/@-]{0,254}", base, re.ASCII):
        raise UsageError("PORTSIDE_BASE_IMAGE is not the name of an image.", _BASE_REMEDY)
    return base


def _explain_disk_full(output: str) -> Failure | None:
    if not _DISK_FULL.search(output):
        return None
    return Failure(
        format_error("The disk that holds the images is full:", output),
        "Make room there, then try again. `podman system df` or `docker system df` shows what takes it.",
    )


def explain_pull(base: str, output: str) -> Failure:
    return _explain_disk_full(output) or Failure(
        format_error(f"Cannot pull the base image {base}:", output),
        "Check that the engine itself can reach that registry, or set PORTSIDE_BASE_IMAGE to a copy that it can.",
    )


def explain_stage(label: str, parent: str, output: str, remedy: str = "") -> Failure:
    """`remedy` is the installer's own, if it gave one."""
    if NO_PYTHON in output or re.search(r"/bin/sh\W.*(no such file|not found in)", output, re.IGNORECASE):
        return Failure(f"The base image {parent} lacks a shell or Python 3.11 or later.", _BASE_REMEDY)
    if _TLS_ERROR.search(output) and re.search(r"verif|invalid|not trusted|self.signed|issuer", output, re.IGNORECASE):
        remedy = "Set SSL_CERT_FILE to your company's CA, then try again."
    return _explain_disk_full(output) or Failure(
        format_error(f"Cannot put {label} into the image:", output),
        remedy or "Check that containers can reach Debian's packages, PyPI and npm (HTTPS_PROXY), then try again.",
    )


def explain_commit(label: str, output: str) -> Failure:
    return _explain_disk_full(output) or Failure(
        format_error(f"Cannot save the image with {label}:", output), "Check the engine and its disk, then try again."
    )


def explain_push(reference: str, output: str) -> Failure:
    host = reference.partition("/")[0]
    refused = re.search(r"unauthorized|denied|authentication|no basic auth", output, re.IGNORECASE)
    return Failure(
        format_error(f"Cannot push {reference}:", output),
        f"Sign in with `podman login {host}` or `docker login {host}`, then try again."
        if refused
        else "Check PORTSIDE_REGISTRY, and that this machine can reach it. Only one on localhost may be plain HTTP.",
    )
