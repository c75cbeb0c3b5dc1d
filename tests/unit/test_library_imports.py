"""The command defers the imports that its libraries do not use."""

import subprocess
import sys

SCRIPT = """
import sys
from accelpick.library_imports import defer_library_imports
defer_library_imports()
import requests
import elftools.elf.elffile
assert not {"pdb", "charset_normalizer.api", "idna.core"} & sys.modules.keys()
request = requests.Request("GET", "https://b\\xfccher.example/").prepare()
assert request.url == "https://xn--bcher-kva.example/"
"""


def test_deferred_modules_are_imported_on_first_use():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
