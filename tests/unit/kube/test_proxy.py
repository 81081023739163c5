import pytest

from drover.kube.auth.proxy import proxy_from_environment

PROXY = "http://proxy.example:3128"


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.corp.example", "", True),
        ("https://api.corp.example", "*", False),
        ("https://api.corp.example", "other, Corp.Example", False),
        ("https://api.corp.example", ".corp.example", False),
        ("https://api.corp.example", "*.corp.example", False),
        ("https://corp.example", ".corp.example", True),
        ("https://notcorp.example", "corp.example,", True),
        ("https://api.example:6443", "api.example:6443", False),
        ("https://api.example:6443", "api.example:443", True),
        ("https://192.0.2.7:6443", "192.0.2.7", False),
        ("https://192.0.2.7:6443", "not/a-range,192.0.2.0/24", False),
        ("https://192.0.2.7:6443", "198.51.100.0/24,2001:db8::/32", True),
        ("https://[2001:db8::7]:6443", "2001:db8::/32", False),
        ("https://localhost:6443", "", False),
        ("https://127.0.0.2:6443", "", False),
        ("https://[::1]:6443", "", False),
    ],
)
def test_the_no_proxy_variable_exempts_the_same_hosts_as_it_does_for_kubectl(environment, server, no_proxy, proxied):
    environment(HTTPS_PROXY=PROXY, NO_PROXY=no_proxy)
    assert proxy_from_environment(server) == (PROXY if proxied else None)


def test_each_scheme_has_its_own_variable(environment):
    environment(http_proxy=PROXY)
    assert proxy_from_environment("http://api.example") == PROXY
    assert proxy_from_environment("https://api.example") is None


def test_upper_case_wins_and_a_bare_host_is_an_http_proxy(environment):
    environment(https_proxy="http://other.example", HTTPS_PROXY="proxy.example:3128")
    assert proxy_from_environment("https://api.example") == PROXY
