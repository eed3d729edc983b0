"""The providers' endpoints for speech and pictures, and samples to send them.

A sample voice note carries its words as a comment, which is all that the stand-in's transcription reads.
"""

import base64
import io
import re
import time

from aiohttp import web
from PIL import Image

from tests.support.standins.model.wire import document
from tests.support.standins.service import parameters

TRANSCRIBERS = re.compile(r"whisper|transcribe")
SPEAKERS = re.compile(r"tts|kokoro")
PAINTERS = re.compile(r"gpt-image|dall-e")


def picture(image_format="JPEG"):
    data = io.BytesIO()
    Image.effect_noise((96, 64), 60).convert("RGB").save(data, image_format)
    return data.getvalue()


def voice_note(words):
    """It begins as Ogg Opus does, and is long enough that no agent takes it for an empty recording."""
    return b"OggS\0\2" + bytes(20) + b"\1\x13OpusHead\1\1" + bytes(9) + f"WORDS={words};".encode() + bytes(4000)


def words_in(audio):
    """Raises ValueError, as a provider refuses a file that it cannot decode."""
    if not (found := re.search(rb"WORDS=([^;]*);", audio)):
        raise ValueError("the audio file might be corrupted or unsupported")
    return found[1].decode()


def _require_model(given, models):
    if not models.search(given["model"]):
        raise ValueError(f"{given['model']} is not a model for this endpoint")


async def transcribe(request):
    """OpenAI takes a multipart form, and OpenRouter takes JSON."""
    given = await parameters(request)
    _require_model(given, TRANSCRIBERS)
    words = words_in(base64.b64decode(given["input_audio"]["data"]) if "input_audio" in given else given["file"].data)
    return web.Response(text=words) if given.get("response_format") == "text" else web.json_response({"text": words})


async def speak(request):
    given = await document(request)
    _require_model(given, SPEAKERS)
    return web.Response(body=voice_note(given["input"]), content_type="audio/ogg")


async def paint(request):
    given = await document(request)
    _require_model(given, PAINTERS)
    image = {"b64_json": base64.b64encode(picture("PNG")).decode(), "revised_prompt": given["prompt"]}
    return web.json_response({"created": int(time.time()), "data": [image]})


def paint_in_chat():
    """OpenRouter returns a picture beside a chat message."""
    url = f"data:image/png;base64,{base64.b64encode(picture('PNG')).decode()}"
    message = {"role": "assistant", "content": "", "images": [{"type": "image_url", "image_url": {"url": url}}]}
    return web.json_response({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})


ENDPOINTS = {"/audio/transcriptions": transcribe, "/audio/speech": speak, "/images/generations": paint}
