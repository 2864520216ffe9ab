"""The operators' kinds that the overlays use, with only the fields that they use. Any other field is refused."""

TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
TEXT_MAP = {"type": "object", "additionalProperties": TEXT}
DURATION = {"type": "string", "pattern": r"^([0-9]+(ms|s|m|h|d))+$"}


def record(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def many(item):
    return {"type": "array", "items": item}


def one_of(*choices):
    return {"type": "string", "enum": list(choices)}


SERVICE_MONITOR = record(
    "selector",
    "endpoints",
    selector=record(matchLabels=TEXT_MAP, matchExpressions=many(record(key=TEXT, operator=TEXT, values=many(TEXT)))),
    endpoints=many(
        record(
            port=TEXT,
            interval=DURATION,
            scrapeTimeout=DURATION,
            honorLabels=FLAG,
            authorization=record(credentials=record("key", name=TEXT, key=TEXT)),
        )
    ),
)
_RULE = record("expr", alert=TEXT, expr=TEXT, labels=TEXT_MAP, annotations=TEXT_MAP, **{"for": DURATION})
PROMETHEUS_RULE = record(groups=many(record("name", name=TEXT, rules=many(_RULE))))
_POLICY = record("type", "value", "periodSeconds", type=one_of("Pods", "Percent"), value=NUMBER, periodSeconds=NUMBER)
_SCALING = record(stabilizationWindowSeconds=NUMBER, policies=many(_POLICY))
SCALED_OBJECT = record(
    "scaleTargetRef",
    "triggers",
    scaleTargetRef=record("name", name=TEXT),
    minReplicaCount=NUMBER,
    maxReplicaCount=NUMBER,
    advanced=record(horizontalPodAutoscalerConfig=record(behavior=record(scaleUp=_SCALING, scaleDown=_SCALING))),
    triggers=many(record("type", "metadata", type=TEXT, metricType=one_of("Value", "AverageValue"), metadata=TEXT_MAP)),
)


def _definition(group, version, kind, spec):
    plural, schema = f"{kind.lower()}s", {"openAPIV3Schema": record("spec", spec=spec)}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


DEFINITIONS = [
    _definition("monitoring.coreos.com", "v1", "ServiceMonitor", SERVICE_MONITOR),
    _definition("monitoring.coreos.com", "v1", "PrometheusRule", PROMETHEUS_RULE),
    _definition("keda.sh", "v1alpha1", "ScaledObject", SCALED_OBJECT),
]
