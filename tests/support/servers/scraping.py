"""Reading a metrics endpoint as Prometheus would."""

import httpx2
from prometheus_client.parser import text_string_to_metric_families


def scrape(address):
    """Each sample's value, by its name and then its labels' values in the order of their names."""
    text = httpx2.get(f"http://{address}/metrics", trust_env=False, timeout=60).raise_for_status().text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(s.name, *(value for _, value in sorted(s.labels.items()))): s.value for s in samples}
