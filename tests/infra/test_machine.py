import os
import platform
import subprocess
import sys

import pytest

from glve_cedt.infra.machine import MALLOC_OPTIONS

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set")

BLOCK = 100_000_000
KEEP = "from glve_cedt.infra.machine import keep_freed_memory; keep_freed_memory()\n"
FREE_A_BLOCK_IN_A_THREAD = f"""
import resource, threading
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
before = resident()
thread = threading.Thread(target=lambda: b"x" * {BLOCK})
thread.start()
thread.join()
print(resident() - before)
"""


def keeps_the_block(program, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in MALLOC_OPTIONS} | variables
    return int(subprocess.check_output([sys.executable, "-c", program], env=environment)) > BLOCK / 2


def test_a_freed_block_is_kept():
    assert keeps_the_block(KEEP + FREE_A_BLOCK_IN_A_THREAD)


def test_a_child_process_keeps_it_too():
    child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {FREE_A_BLOCK_IN_A_THREAD!r}])"
    assert keeps_the_block(KEEP + child)


def test_a_program_that_imports_the_package_is_left_alone():
    assert not keeps_the_block("import glve_cedt.flows.cli.main" + FREE_A_BLOCK_IN_A_THREAD)


def test_a_users_own_setting_turns_it_off():
    assert not keeps_the_block(KEEP + FREE_A_BLOCK_IN_A_THREAD, MALLOC_MMAP_MAX_="65536")
