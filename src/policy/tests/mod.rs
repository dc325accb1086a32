use super::*;

#[test]
fn every_shipped_policy_loads_and_its_shown_form_loads_as_the_same() {
    for (name, text) in SHIPPED {
        let policy = Policy::from_toml(text).unwrap();
        let again = Policy::from_toml(&policy.to_toml()).unwrap();
        assert_eq!(policy.to_json(), again.to_json(), "{name}");
    }
}
