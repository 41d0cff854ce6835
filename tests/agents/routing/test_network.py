import pytest

from keepwarm.control.network import Network


@pytest.mark.parametrize(
    ("no_proxy", "url", "is_exempt"),
    [
        ("*", "https://a.corp", True),
        ("x, .CORP", "https://a.corp", True),
        ("*.corp", "https://a.corp", True),
        ("corp", "https://acorp", False),
        ("a.corp:443", "https://a.corp", True),
        ("a.corp:8443", "https://a.corp", False),
        ("10.0.0.0/8", "https://10.1.2.3", True),
        ("10.0.0.0/8,", "https://11.1.2.3", False),
    ],
)
def test_no_proxy_names_hosts_domains_ports_and_ranges(no_proxy, url, is_exempt):
    network = Network.read({"HTTPS_PROXY": "proxy:3128", "NO_PROXY": no_proxy})
    assert network.proxy_for(url) == (None if is_exempt else "http://proxy:3128")
