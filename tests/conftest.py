from hypothesis import HealthCheck, settings

# Seeded, so that a run can be replayed. `--hypothesis-profile=thorough` searches further.
_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=150, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=5000, **_common)
settings.load_profile("quick")
