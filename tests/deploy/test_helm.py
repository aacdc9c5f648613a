import json
import ssl
import time
import tomllib
from itertools import islice
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import kubernetes_validate
import pytest
import yaml

from monitor.demo.upgrade import AFTER, BEFORE, messages
from tests.deploy import dockerfile
from tests.deploy.containers import DEPLOY, ROOT, Container, Pager, output_of
from tests.servers import find_program, wait_until

CHART = DEPLOY / "helm/recall-monitor"
CONFIG = "source: {kafka: {brokers: 'kafka:9092', topics: events}}\nmodels: {docs: {labels: [A, B, C]}}\n"
LEAST = {"image": {"repository": "recall-monitor"}, "config": CONFIG}
MOST = {
    "image": {"repository": "recall-monitor", "tag": "1", "pullSecrets": ["pull"]},
    "files": {"validation.csv": "truth,prediction\nA,A\n"},
    "secrets": ["kafka", "web"],
    "env": [{"name": "TZ", "value": "UTC"}],
    "server": {"tokenSecret": "web", "tlsSecret": "web", "pageUrl": "https://monitor.example.com/"},
    "serviceAccount": {"create": True, "annotations": {"eks.amazonaws.com/role-arn": "arn:made-up"}},
    "highAvailability": True,
    "state": {"storageClass": "fast"},
    "workers": {"replicas": 3, "countsTopic": "counts"},
    "serviceMonitor": {"labels": {"release": "prometheus"}},
    "prometheusRule": {"labels": {"release": "prometheus"}, "runbookUrl": "https://example.com/runbook"},
    "podAnnotations": {"team": "ml"},
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"operator": "Exists"}],
}


class Release(list):
    def __init__(self, values=None, name="risk", chart=CHART):
        arguments = ["template", name, chart, "--namespace", "ml", "--values", "-"]
        rendered = output_of("helm", *arguments, input=json.dumps(LEAST | (values or {})))
        super().__init__(filter(None, yaml.safe_load_all(rendered)))

    def all(self, kind):
        return [each for each in self if each["kind"] == kind]

    def one(self, kind):
        (found,) = self.all(kind)
        return found

    def start(self, start_server, kind, secrets=None, places=None):
        """One pod of the workload, with the files that its volumes would hold."""
        pod = self.one(kind)["spec"]["template"]["spec"]
        (container,) = pod["containers"]
        config_maps = {each["metadata"]["name"]: each["data"] for each in self.all("ConfigMap")}
        contents = {
            each["name"]: config_maps[each["configMap"]["name"]]
            for each in pod["volumes"]
            if "configMap" in each
        }
        contents |= {
            each["name"]: secrets[each["secret"]["secretName"]] for each in pod["volumes"] if "secret" in each
        }
        files = {}
        for mount in container["volumeMounts"]:
            files |= {
                f"{mount['mountPath']}/{key}": text for key, text in contents.get(mount["name"], {}).items()
            }
        return start_server(
            Container,
            [find_program(dockerfile.ENTRYPOINT), *container["args"]],
            env=dockerfile.SETTINGS | {each["name"]: each["value"] for each in container["env"]},
            files=files | {"/var/lib": None},
            places=places,
            ready="serving",
        )


@pytest.mark.parametrize("values", [{}, MOST], ids=["least", "most"])
def test_the_chart_lints_and_its_manifests_fit_the_kubernetes_schemas(values, tmp_path):
    (tmp_path / "values.json").write_text(json.dumps(LEAST | values))
    assert "0 chart(s) failed" in output_of("helm", "lint", "--strict", CHART, "-f", tmp_path / "values.json")
    for manifest in Release(values):
        if not manifest["apiVersion"].startswith("monitoring.coreos.com"):
            kubernetes_validate.validate(manifest, "1.31", strict=True)


def test_every_selector_finds_its_own_pods_or_services():
    release = Release(MOST, name="a" * 53)
    pods = [
        release.one(kind)["spec"]["template"]["metadata"]["labels"] for kind in ("StatefulSet", "Deployment")
    ]

    def selected(selector, candidates=pods):
        return [selector.get("matchLabels", selector).items() <= labels.items() for labels in candidates]

    services = release.all("Service")
    assert [selected(each["spec"]["selector"]) for each in services] == [[True, False], [False, True]]
    assert selected(release.one("PodDisruptionBudget")["spec"]["selector"]) == [True, False]
    labels = [each["metadata"]["labels"] for each in services]
    assert selected(release.one("ServiceMonitor")["spec"]["selector"], labels) == [True, True]
    assert max(len(each["metadata"]["name"]) for each in services) <= 63


@pytest.mark.parametrize(
    ("account", "name"),
    [({}, "default"), ({"name": "ours"}, "ours"), ({"create": True}, "risk-recall-monitor")],
)
def test_monitors_and_workers_run_under_the_service_account(account, name):
    release = Release({"serviceAccount": account, "workers": MOST["workers"]})
    for kind in ("StatefulSet", "Deployment"):
        assert release.one(kind)["spec"]["template"]["spec"]["serviceAccountName"] == name
    assert [each["metadata"]["name"] for each in release.all("ServiceAccount")] == [name] * (
        "create" in account
    )


def test_a_package_carries_the_repositorys_rules_and_dashboards(tmp_path):
    output_of("helm", "package", CHART, "--destination", tmp_path)
    release = Release(chart=next(tmp_path.glob("*.tgz")))
    assert release.one("PrometheusRule")["spec"] == yaml.safe_load(
        (DEPLOY / "prometheus/rules.yml").read_text()
    )
    carried = {name: text for each in release.all("ConfigMap") for name, text in each["data"].items()}
    dashboards = {
        f"recall-monitor-{file.name}": file.read_text() for file in ROOT.glob("grafana/dashboards/*")
    }
    assert dashboards
    assert carried == dashboards | {"monitor.yaml": CONFIG}


def test_a_change_of_config_restarts_the_pods():
    def annotations(config):
        return Release({"config": config}).one("StatefulSet")["spec"]["template"]["metadata"]["annotations"]

    assert annotations(CONFIG) != annotations(CONFIG + "windows: [1h]")


@pytest.mark.parametrize(
    ("values", "why"),
    [
        ({"config": ""}, "--set-file config="),
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"workers": {"replicas": 2}}, "workers.countsTopic"),
        ({"highAvailabilty": True}, "highAvailabilty"),
        ({"config": "source: {kafka: {tls: true, sasl: {password: s3cret}}}"}, "sasl.password_file"),
        ({"config": "source: {http: {token: s3cret}}"}, "source.http.token_file"),
        ({"config": "server: {token: s3cret}"}, "server.token_file"),
    ],
)
def test_a_mistake_in_the_values_is_refused(values, why):
    with pytest.raises(RuntimeError, match=why) as raised:
        Release(values)
    assert "s3cret" not in str(raised.value)


def scrape_config(release, pods, token):
    """What the Prometheus Operator makes of the ServiceMonitor, for pods by name."""
    spec, (service,) = release.one("ServiceMonitor")["spec"], release.all("Service")
    (endpoint,) = spec["endpoints"]
    labels = {"namespace": "ml", "service": service["metadata"]["name"], "endpoint": endpoint["port"]}
    spelling = {"sourceLabels": "source_labels", "targetLabel": "target_label"}
    return {
        "job_name": service["metadata"]["labels"][spec["jobLabel"]],
        "authorization": {"credentials": token[endpoint["authorization"]["credentials"]["key"]]},
        "static_configs": [
            {"targets": [pod.address], "labels": labels | {"pod": name, "__meta_kubernetes_pod_name": name}}
            for name, pod in pods.items()
        ],
        "relabel_configs": [
            {spelling.get(k, k): v for k, v in each.items()} for each in endpoint["relabelings"]
        ],
    }


def test_an_ha_pair_pages_once(kafka, start_server, start_alertmanager):
    topic, token = kafka.create_topic(partitions=2), {"token": "s3cret"}
    events = [*islice(messages(BEFORE, "v1"), 20_000), *islice(messages(AFTER, "v2"), 6_000)]
    start_ms = 1000 * time.time() - 10 * len(events)
    kafka.produce(topic, events, times_ms=[start_ms + 10 * row for row in range(len(events))])
    server = {"tokenSecret": "web", "pageUrl": "https://monitor.example.com/"}
    rules = {"runbookUrl": "https://example.com/runbook"}
    release = Release({"highAvailability": True, "server": server, "prometheusRule": rules})
    places = {"kafka:9092": kafka.address, "events}": f"{topic}}}"}
    pods = {
        f"risk-{number}": release.start(start_server, "StatefulSet", {"web": token}, places)
        for number in range(release.one("StatefulSet")["spec"]["replicas"])
    }
    with Pager() as pager:
        alertmanager = start_alertmanager(pager.routing())
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": [scrape_config(release, pods, token)],
            "rule_files": ["rules.yml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]},
        }
        files = {"/prometheus.yml": config, "/rules.yml": release.one("PrometheusRule")["spec"]}
        flags = ["--config.file=/prometheus.yml", "--storage.tsdb.path=/tsdb", "--web.listen-address=LISTEN"]
        files = {path: json.dumps(content) for path, content in files.items()} | {"/tsdb": None}
        prometheus = start_server(Container, [find_program("prometheus"), *flags], files=files)

        firing = 'classifier_alert{alert="ClassRecallDrop"} == 1'
        wait_until(lambda: {labels["instance"] for labels, _ in prometheus.query(firing)} == pods.keys(), 120)
        both_s = time.time()
        wait_until(lambda: prometheus.query(f'timestamp(ALERTS{{severity="critical"}}) > {both_s}'))
        (notification,) = wait_until(lambda: pager.sent_to("pages"))

    assert len(prometheus.query('ALERTS{severity="critical"}')) == 1
    (page,) = notification["alerts"]
    assert (page["labels"]["class"], page["labels"]["version"]) == ("C", "v2")
    assert page["annotations"]["page_url"].startswith("https://monitor.example.com/?")
    assert page["annotations"]["runbook_url"].startswith("https://example.com/runbook#")


def test_workers_and_their_monitor_run_on_secrets_and_answer_their_probes(kafka, start_server):
    topic, counts = kafka.create_topic(partitions=2), kafka.create_topic()
    kafka.produce(topic, [{"actual": "no", "prediction": "007"}] * 50)
    config = f"""
source:
  kafka:
    brokers: ["{kafka.listeners["SASL"]}"]
    topics: [{topic}]
    tls: false
    sasl: {{mechanism: SCRAM-SHA-512, username: {kafka.username}, password_file: /etc/secrets/kafka/password}}
fields: {{truth: actual}}
models:
  docs: {{labels: [no, 007], baseline: validation.csv}}
"""
    pem = kafka.certificates.server.read_text()
    secrets = {"kafka": {"password": kafka.password}, "web": {"tls.crt": pem, "tls.key": pem}}
    values = {"config": config, "secrets": ["kafka"], "server": {"tlsSecret": "web"}}
    values |= {"files": {"validation.csv": "truth,prediction\nno,no\n007,007\n"}}
    release = Release(values | {"workers": {"replicas": 1, "countsTopic": counts}})
    trusting = HTTPSHandler(context=ssl.create_default_context(cafile=kafka.certificates.authority))

    def get(pod, path, scheme="https"):
        try:
            return build_opener(ProxyHandler({}), trusting).open(f"{scheme}://{pod.address}{path}").read()
        except OSError:
            return b""

    for kind in ("Deployment", "StatefulSet"):
        pod = release.start(start_server, kind, secrets)
        (container,) = release.one(kind)["spec"]["template"]["spec"]["containers"]
        for probe in (container[f"{name}Probe"]["httpGet"] for name in ("startup", "liveness", "readiness")):
            wait_until(lambda pod=pod, probe=probe: get(pod, probe["path"], probe["scheme"].lower()))

    def misses():
        lines = get(pod, "/metrics").decode().splitlines()
        wanted = ("classifier_outcomes_total", 'class="no"', 'outcome="fn"')
        return [float(line.split()[-1]) for line in lines if all(part in line for part in wanted)]

    wait_until(lambda: misses() == [50], timeout_s=120)


def test_the_chart_asks_for_the_image_of_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == project["version"]
