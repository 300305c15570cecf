"""Reading SSH settings and known_hosts, and using the lab's from its laptop."""

import base64
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddpw_hpc.spec.address import Address
from ddpw_hpc.spec.errors import LoginError
from ddpw_hpc.transport import host_keys, ssh_config

from .servers import PRELUDE


def test_tokens_and_variables_are_expanded():
    options = {
        "hostname": ["real"],
        "user": ["me"],
        "port": ["2200"],
        "identityfile": ["~/%r@%h", "${KEYS}/%n-100%%"],
        "identityagent": ["$AGENT"],
        "userknownhostsfile": ["/my files/one ~/two"],
        "globalknownhostsfile": ["none"],
        "proxycommand": ["via %h:%p %%h"],
        "passwordauthentication": ["no"],
        "preferredauthentications": ["gssapi-with-mic,password,publickey"],
    }
    found = ssh_config.interpret("nick", options, "/home/me", {"KEYS": "/k", "AGENT": "/a"})
    assert found.identity_files == ("/home/me/me@real", "/k/nick-100%")
    assert found.user_known_hosts == ("/my files/one", "/home/me/two")
    assert (found.agent, found.global_known_hosts, found.methods) == ("/a", (), ("publickey",))
    assert found.proxy_command == "via real:2200 %h"


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [
        ("gate", "gate", None),
        ("me@site@gate:2200", "me@site@gate", 2200),
        ("ssh://me@gate:22", "me@gate", 22),
        ("[::1]:2200", "::1", 2200),
    ],
)
def test_a_jump_is_read_in_each_form(text, host, port):
    assert ssh_config.hop(text) == Address(host, port=port)


@given(st.sampled_from(["port", "identityfile", "proxycommand", "identityagent"]), st.text())
def test_any_value_gives_settings_or_a_clear_error(name, value):
    with suppress(LoginError):
        assert ssh_config.interpret("h", {name: [value.replace("\0", "")]}, "/h", {}).port > 0


@given(st.text("@|1#*?![]:, =aA\n"), st.binary(min_size=1))
def test_no_line_of_known_hosts_hides_the_next(junk, key):
    text = f"{junk} kind AAAA\nbox kind {base64.b64encode(key).decode()} a comment"
    naming = [entry for entry in host_keys.parse(text, "file") if entry.names("box")]
    assert naming[-1].key == key


def test_the_laptop_reaches_each_host_of_the_lab_both_ways(cluster):
    script = """
for transport in ("paramiko", "openssh"):
    for host in ("cluster", "jumped", "box"):
        print(run(host, transport, "echo $(hostname) ${SSH_CLIENT%% *}"))
"""
    lines = cluster.run("python", "-c", PRELUDE + script, host="laptop").stdout.splitlines()
    assert lines == ["login 10.77.0.50", "login 10.77.0.13", "n2 10.77.0.50"] * 2
