"""Hermes's command provider for the voice services whose client it lacks: `voice.py ACTION MODEL INPUT OUTPUT`."""

import base64
import io
import os
import sys
import wave
from pathlib import Path
from typing import Any

import httpx

_OPENROUTER = "https://openrouter.ai/api/v1"
_PROMPT = "Transcribe this recording in its own language. Reply with the transcript only."
# The file suffixes that differ from the name of their format.
_FORMATS = {"oga": "ogg", "opus": "ogg", "mpeg": "mp3", "mpga": "mp3", "mp4": "m4a"}


def _post(url: str, headers: dict[str, str], body: dict[str, Any]) -> httpx.Response:
    try:
        response = httpx.post(url, headers=headers, json=body, timeout=110)
    except httpx.HTTPError as error:
        sys.exit(f"The provider cannot be reached: {error}")
    if response.is_error:
        sys.exit(f"The provider answered HTTP {response.status_code}: {response.text[:300]}")
    return response


def _post_to_openrouter(path: str, body: dict[str, Any]) -> httpx.Response:
    return _post(f"{_OPENROUTER}{path}", {"Authorization": f"Bearer {os.environ['OPENROUTER_API_KEY']}"}, body)


def _encode(recording: Path) -> dict[str, str]:
    suffix = recording.suffix.removeprefix(".").lower()
    return {"format": _FORMATS.get(suffix, suffix), "data": base64.b64encode(recording.read_bytes()).decode()}


def _call_gemini(model: str, parts: list[Any], **settings: Any) -> list[dict[str, Any]]:
    """Return the parts of the answer."""
    url = f"{os.environ['GEMINI_BASE_URL']}/models/{model}:generateContent"
    body = {"contents": [{"role": "user", "parts": parts}], "generationConfig": settings}
    answer = _post(url, {"x-goog-api-key": os.environ["GEMINI_API_KEY"]}, body).json()
    return [part for reply in answer.get("candidates", []) for part in reply.get("content", {}).get("parts", [])]


def transcribe_with_gemini(model: str, recording: Path) -> bytes:
    audio = _encode(recording)
    parts = [{"text": _PROMPT}, {"inlineData": {"mimeType": f"audio/{audio['format']}", "data": audio["data"]}}]
    return "".join(part.get("text", "") for part in _call_gemini(model, parts)).encode()


def speak_with_gemini(model: str, text: Path) -> bytes:
    voice = {"voiceConfig": {"prebuiltVoiceConfig": {"voiceName": "Kore"}}}
    parts = _call_gemini(model, [{"text": text.read_text()}], responseModalities=["AUDIO"], speechConfig=voice)
    samples = b"".join(base64.b64decode(part["inlineData"]["data"]) for part in parts if "inlineData" in part)
    if not samples:
        sys.exit("Gemini sent no audio.")
    # Gemini sends bare 16-bit mono samples at 24 kHz.
    with wave.open(sound := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(samples)
    return sound.getvalue()


def transcribe_with_openrouter(model: str, recording: Path) -> bytes:
    answer = _post_to_openrouter("/audio/transcriptions", {"model": model, "input_audio": _encode(recording)})
    return str(answer.json()["text"]).encode()


def speak_with_openrouter(model: str, text: Path) -> bytes:
    body = {"model": model, "input": text.read_text(), "voice": "af_alloy", "response_format": "mp3"}
    return bytes(_post_to_openrouter("/audio/speech", body).content)


ACTIONS = {
    "gemini-stt": transcribe_with_gemini,
    "gemini-tts": speak_with_gemini,
    "openrouter-stt": transcribe_with_openrouter,
    "openrouter-tts": speak_with_openrouter,
}
action, model, source, target = sys.argv[1:]
Path(target).write_bytes(ACTIONS[action](model, Path(source)))
