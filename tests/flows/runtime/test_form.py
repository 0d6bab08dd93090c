from glve_cedt.flows.runtime.supervision import in_terms_of


def test_a_message_names_the_forms_parameters_and_leaves_other_options():
    message = "Pass --iu-xray SRC or --set a=b, or run `glve promote --force`. x--data stays."
    expected = "Pass `iu_xray` SRC or `overrides` a=b, or run `glve promote --force`. x--data stays."
    assert in_terms_of(["iu_xray", "overrides", "data"], message) == expected
