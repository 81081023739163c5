import os
from contextlib import suppress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from drover.kube.auth.kubeconfig import choose_context
from drover.kube.client import KubeClient
from drover.model.common.errors import Code, DroverError

pytestmark = pytest.mark.usefixtures("environment")
ODD = st.sampled_from([None, "", "x", "a/b", 7, True, [], ["x"], [{}], {}, {"command": 7}, [{"name": "east"}]])


def config(name, server="https://127.0.0.1:1", cluster=None, user=None):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": server, **(cluster or {})}}],
        "users": [{"name": name, "user": user or {"token": "dummy"}}],
    }


@pytest.fixture
def save(tmp_path):
    def save(document, name="config"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(document) if document else "")
        return str(path)

    return save


def refusal(*arguments):
    with pytest.raises(DroverError) as caught:
        KubeClient(choose_context(*arguments))
    assert caught.value.code is Code.BAD_KUBECONFIG
    return str(caught.value)


def test_the_first_file_to_set_something_wins(save, environment):
    files = [
        save(None, "empty"),
        "no-such-file",
        save(config("east", "https://127.0.0.1:1"), "first"),
        "",
        save(config("east", "https://127.0.0.1:2", cluster={"insecure-skip-tls-verify": True}), "second"),
        save(config("west", "https://127.0.0.1:3"), "third"),
    ]
    environment(KUBECONFIG=os.pathsep.join(files))
    assert (choose_context().name, choose_context().cluster) == ("east", {"server": "https://127.0.0.1:1"})
    assert choose_context(name="west").cluster["server"] == "https://127.0.0.1:3"


def test_without_the_variable_the_file_is_in_the_home_folder(save):
    save(config("home"), ".kube/config")
    assert choose_context().name == "home"


def test_paths_are_relative_to_the_file_that_names_them(save, tmp_path):
    user = {"client-key": "keys/me.key", "tokenFile": "/run/token", "exec": {"command": "./login"}}
    users = save({"users": config("east", user=user)["users"]}, "mine/config")
    clusters = save(config("east", cluster={"certificate-authority": "ca.crt"}), "team/config")
    context = choose_context(os.pathsep.join([users, clusters]))
    assert context.cluster["certificate-authority"] == str(tmp_path / "team/ca.crt")
    assert context.user == {
        "client-key": str(tmp_path / "mine/keys/me.key"),
        "tokenFile": "/run/token",
        "exec": {"command": str(tmp_path / "mine/login")},
    }


def test_a_plugin_without_a_folder_is_looked_for_on_the_path(save):
    assert choose_context(save(config("east", user={"exec": {"command": "login"}}))).user["exec"]["command"] == "login"


def test_a_missing_context_gets_the_nearest_name(save):
    assert "Did you mean prod-east?" in refusal(save(config("prod-east")), "prod-est")
    assert "It has: prod-east." in refusal(save(config("prod-east")), "zzz")


def test_a_fault_in_a_context_that_is_not_used_does_not_matter(save):
    broken = save(config("west", server=["no"], user={"exec": "no"}), "broken")
    assert choose_context(os.pathsep.join([save(config("east")), broken])).name == "east"


@pytest.mark.parametrize(
    ("document", "said"),
    [
        (None, "has no `contexts`"),
        (config("east") | {"current-context": ""}, "Name one with --context: east."),
        (config("east") | {"clusters": []}, "There is no cluster named east"),
        (config("east") | {"users": None}, "There is no user named east"),
        (config("east") | {"clusters": {"name": "east"}}, "`clusters` is not a list of entries"),
        (config("east", server=""), "has no `server`"),
        (config("east", server="https://127.0.0.1:port"), "is not a URL"),
        (config("east", cluster={"insecure-skip-tls-verify": "false"}), "true or false, without quotes"),
        (config("east", cluster={"proxy-url": "socks5://127.0.0.1:1"}), "http:// or https://"),
        (config("east", user={"exec": {"args": []}}), "`exec` has no `command`"),
        (config("east", user={"as-groups": "admins"}), "`as-groups` should be a list"),
    ],
)
def test_a_damaged_kubeconfig_is_explained(save, document, said):
    assert said in refusal(save(document))


def test_no_kubeconfig_is_explained():
    assert "There is no kubeconfig at ~/.kube/config" in refusal()


@pytest.mark.parametrize(("host", "server"), [("127.0.0.1", "https://127.0.0.1:6443"), ("::1", "https://[::1]:6443")])
def test_in_a_pod_the_service_account_is_used(environment, tmp_path, host, server):
    environment(KUBERNETES_SERVICE_HOST=host, KUBERNETES_SERVICE_PORT=6443)
    context = choose_context(service_account=tmp_path)
    assert context.cluster == {"server": server, "certificate-authority": str(tmp_path / "ca.crt")}
    assert context.user == {"tokenFile": str(tmp_path / "token")}


def test_in_a_pod_a_kubeconfig_comes_first_and_a_named_context_never_falls_back(environment, save):
    environment(KUBERNETES_SERVICE_HOST="127.0.0.1")
    assert "There is no kubeconfig" in refusal(None, "east")
    environment(KUBECONFIG=save(config("east")))
    assert choose_context().name == "east"


@given(
    st.dictionaries(st.sampled_from(["current-context", "contexts", "clusters", "users"]), ODD, max_size=1),
    st.dictionaries(st.sampled_from(["server", "certificate-authority", "proxy-url"]), ODD, max_size=1),
    st.dictionaries(st.sampled_from(["exec", "token", "tokenFile", "client-key"]), ODD, max_size=1),
)
def test_any_value_in_any_place_gives_a_client_or_a_refusal(save, top, cluster, user):
    with suppress(DroverError):
        KubeClient(choose_context(save(config("east", cluster=cluster, user=user) | top)))
