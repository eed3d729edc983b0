import pytest

from portside.errors import UsageError
from portside.parsing.service_account import canonicalize

CAUSES = {
    "": "is empty",
    '```json\n{"type": "service_account"}\n```': "has a Markdown fence",
    "{\n\u201ctype\u201d: 1}": "has a curly quote at line 2",
    '{\n"type": "service_account",\n// mine\n}': "has a comment at line 3",
    '{\n"type": "service_account",\n}': "has a comma after the last item, at line 2",
    '{\n"type" "service_account"}': "is not JSON at line 2",
}


@pytest.mark.parametrize(("text", "cause"), CAUSES.items())
def test_a_refused_key_file_names_the_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        canonicalize(text)
