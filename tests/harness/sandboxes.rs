//! A client of the sandbox API, and what its sandboxes leave on the host.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Gateway, Hosting, Message, Request};

#[derive(Clone)]
pub struct Key {
    pub address: SocketAddr,
    pub secret: String,
}

impl Hosting {
    /// A new API key, for `gateway`.
    pub fn key(&self, gateway: &Gateway, name: &str, flags: &[&str]) -> Key {
        let secret = self.run(&[&["api-key", "create", name], flags].concat());
        Key { address: gateway.address, secret }
    }

    /// The names of the sandboxes' and snapshots' directories.
    pub fn sandbox_dirs(&self) -> BTreeSet<String> {
        let entries = fs::read_dir(self.fixture.state.join("hosting/tenants")).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with("sbx")).collect()
    }
}

impl Key {
    /// The same key, for a gateway that has taken over.
    pub fn at(&self, gateway: &Gateway) -> Self {
        Self { address: gateway.address, ..self.clone() }
    }

    /// A body of null is left out.
    pub fn request(&self, method: &str, target: &str, body: Value) -> Request {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Request::new(method, target).with("x-api-key", &self.secret).body(body)
    }

    pub fn send(&self, method: &str, target: &str, body: Value) -> Message {
        self.request(method, target, body).send(self.address)
    }

    pub fn try_create(&self, body: Value) -> Message {
        self.send("POST", "/v2/sandboxes", body)
    }

    /// Gives the new sandbox's id.
    #[track_caller]
    pub fn create(&self, body: Value) -> String {
        self.try_create(body).expect(201)["sandboxID"].as_str().unwrap().to_owned()
    }

    /// `POST /sandboxes/ID/ACTION`.
    pub fn act(&self, id: &str, action: &str, body: Value) -> Message {
        self.send("POST", &format!("/sandboxes/{id}/{action}"), body)
    }

    pub fn info(&self, id: &str) -> Message {
        self.send("GET", &format!("/sandboxes/{id}"), Value::Null)
    }

    pub fn kill(&self, id: &str) -> Message {
        self.send("DELETE", &format!("/sandboxes/{id}"), Value::Null)
    }

    /// Gives the new snapshot's id.
    #[track_caller]
    pub fn snapshot(&self, id: &str, name: Option<&str>) -> String {
        let made = self.act(id, "snapshots", json!({ "name": name })).expect(201);
        made["snapshotID"].as_str().unwrap().to_owned()
    }

    /// The ids on one page of sandboxes or of snapshots.
    #[track_caller]
    pub fn list(&self, target: &str) -> Vec<String> {
        let page = self.send("GET", target, Value::Null).expect(200);
        let id =
            |it: &Value| it["sandboxID"].as_str().or(it["snapshotID"].as_str()).unwrap().into();
        page.as_array().unwrap().iter().map(id).collect()
    }
}

impl Message {
    /// The body of a response that must have this status, or null if it has none.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status(), status, "{self:?}");
        if self.body.is_empty() { Value::Null } else { self.json() }
    }

    /// The message of a refusal in the SDKs' shape.
    #[track_caller]
    pub fn complaint(&self, status: u16) -> String {
        let body = self.expect(status);
        assert_eq!(body["code"], status);
        body["message"].as_str().unwrap().to_owned()
    }
}
