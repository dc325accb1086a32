//! An OAuth client, with the browser's part played by hand.

use std::net::SocketAddr;

use serde_json::json;
use url::Url;

use super::{Message, Request};

pub const REDIRECT: &str = "https://app.test/callback";
/// The pair in appendix B of RFC 7636.
pub const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

#[derive(Clone)]
pub struct Application {
    pub address: SocketAddr,
    pub id: String,
}

#[derive(Clone, Debug)]
pub struct Tokens {
    pub access: String,
    pub refresh: String,
}

/// `changes` replace the usual pairs of the same name; an empty value stands for none.
fn amend<'a>(
    usual: &[(&'a str, &'a str)],
    changes: &[(&'a str, &'a str)],
) -> Vec<(&'a str, &'a str)> {
    let kept = usual.iter().filter(|(name, _)| changes.iter().all(|(other, _)| other != name));
    kept.chain(changes).copied().collect()
}

impl Application {
    pub fn register(address: SocketAddr, name: &str, redirect: &str) -> Self {
        let metadata = json!({
            "client_name": name,
            "redirect_uris": [redirect],
            "token_endpoint_auth_method": "none",
        });
        let registered = Request::json("/oauth/register", &metadata).send(address);
        assert_eq!(registered.status(), 201, "{registered:?}");
        Self { address, id: registered.json()["client_id"].as_str().unwrap().into() }
    }

    /// The path and query of the consent page.
    pub fn authorization(&self, changes: &[(&str, &str)]) -> String {
        let usual = [
            ("response_type", "code"),
            ("client_id", self.id.as_str()),
            ("redirect_uri", REDIRECT),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("state", "a&b=é"),
        ];
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        format!("/oauth/authorize?{}", query.extend_pairs(amend(&usual, changes)).finish())
    }

    pub fn page(&self, changes: &[(&str, &str)]) -> Message {
        Request::new("GET", &self.authorization(changes)).send(self.address)
    }

    pub fn consent(&self, invite: &str, changes: &[(&str, &str)]) -> Message {
        Request::form(&self.authorization(changes), &[("invite", invite)]).send(self.address)
    }

    #[track_caller]
    pub fn code(&self, invite: &str) -> String {
        self.consent(invite, &[]).redirected_with("code").expect("no code")
    }

    pub fn redemption(&self, code: &str, changes: &[(&str, &str)]) -> Request {
        let usual = [
            ("grant_type", "authorization_code"),
            ("client_id", self.id.as_str()),
            ("code", code),
            ("code_verifier", VERIFIER),
            ("redirect_uri", REDIRECT),
        ];
        Request::form("/oauth/token", &amend(&usual, changes))
    }

    /// The whole flow.
    #[track_caller]
    pub fn connect(&self, invite: &str) -> Tokens {
        self.redemption(&self.code(invite), &[]).send(self.address).tokens()
    }

    pub fn renewal(&self, token: &str) -> Request {
        let form =
            [("grant_type", "refresh_token"), ("client_id", &self.id), ("refresh_token", token)];
        Request::form("/oauth/token", &form)
    }

    pub fn refresh(&self, token: &str) -> Message {
        self.renewal(token).send(self.address)
    }

    pub fn revocation(&self, token: &str) -> Request {
        Request::form("/oauth/revoke", &[("client_id", &self.id), ("token", token)])
    }
}

impl Message {
    pub fn redirected_with(&self, name: &str) -> Option<String> {
        let url = Url::parse(self.header("location")?).unwrap();
        url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
    }

    #[track_caller]
    pub fn tokens(&self) -> Tokens {
        assert_eq!(self.status(), 200, "{self:?}");
        let token = |name: &str| self.json()[name].as_str().unwrap().to_owned();
        Tokens { access: token("access_token"), refresh: token("refresh_token") }
    }
}
