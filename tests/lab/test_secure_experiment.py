from support.command import spanwise_json


def test_every_scheme_trains_the_model_that_plain_updates_do(data):
    options = ["experiment", data / "beam", "--rounds", 3, "--rule", "fedavg", "--no-baselines"]
    plain = spanwise_json(*options)
    for scheme, bytes_a_value in (("masks", 4), ("shamir", 12), ("ckks", 32)):
        hidden = spanwise_json(*options, "--secure", scheme)
        assert hidden["version"] == plain["version"]
        assert hidden["federated"]["confusion"] == plain["federated"]["confusion"]
        assert hidden["bytes_up"] > 0.9 * plain["bytes_up"] * bytes_a_value / 4
