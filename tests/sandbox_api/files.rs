//! A sandbox's files: their bytes, their names, signed URLs and watching.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::guest::{Guest, Site, base64};
use crate::harness::Request;
use crate::support::{assert_has, eventually};

const FORM: &str = "multipart/form-data; boundary=edge";
const FORM_END: &[u8] = b"\r\n--edge--\r\n";

fn part(name: &str) -> String {
    format!(
        "\r\n--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n"
    )
}

fn download(guest: &Guest, path: &str) -> super::guest::Streamed {
    guest.exchange(guest.file("GET", path), 0, io::empty())
}

#[test]
fn any_bytes_arrive_plain_in_a_form_or_as_gzip() {
    let site = Site::new();
    let guest = site.guest(json!({}));
    let bytes: Vec<u8> = (0..300_000).map(|_| fastrand::u8(..)).collect();
    let upload =
        |request, body: &[u8]| guest.exchange(request, body.len() as u64, body).head.status();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&bytes).unwrap();
    let gzip = gzip.finish().unwrap();
    let form =
        [part("new/é 1").as_bytes(), &bytes, part("/tmp/2").as_bytes(), &bytes, FORM_END].concat();
    let as_form = guest.file("POST", "").with("content-type", FORM);
    let as_gzip = guest.file("POST", "gzip").with("content-encoding", "gzip");

    assert_eq!(upload(guest.file("POST", "a/plain").with("x-metadata-Who", "me"), &bytes), 200);
    assert_eq!([upload(as_form.clone(), &form), upload(as_gzip.clone(), &gzip)], [200; 2]);
    for path in ["~/a/plain", "new/é 1", "/tmp/2", "gzip"] {
        assert!(download(&guest, path).bytes() == bytes, "{path}");
    }
    assert_eq!(guest.sh("cmp ~/gzip /tmp/2 && wc -c <~/a/plain"), "300000\n");
    let metadata =
        || guest.files("Stat", json!({ "path": "a/plain" })).json()["entry"]["metadata"].take();
    assert_eq!(metadata(), json!({ "who": "me" }));
    guest.write("a/plain", "").expect(200);
    assert_eq!((metadata(), guest.read("a/plain").body), (json!({}), String::new()));

    assert_eq!([upload(as_form, &form[..1000]), upload(as_gzip, &gzip[..1000])], [400; 2]);
    guest.sh("mkfifo ~/fifo");
    assert_eq!(["none", "a", "fifo"].map(|path| guest.read(path).status()), [404, 400, 400]);
    assert_eq!(guest.write("a", "").status(), 400);
}

/// `PLAYGROUND_LARGE_FILE_MIB=2048` makes it the size that the docs name.
#[test]
fn a_large_file_streams_both_ways_in_little_memory() {
    let size =
        std::env::var("PLAYGROUND_LARGE_FILE_MIB").map_or(96, |it| it.parse().unwrap()) << 20;
    let site = Site::new();
    let guest = site.guest(json!({}));
    let provider = site.hosting.provider_of(&guest.id).unwrap().as_raw_pid().cast_unsigned();
    let peak_kib = || -> u64 {
        let read = |pid| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let daemon = guest.sh("read -r _ _ _ daemon _ </proc/$PPID/stat; cat /proc/$daemon/status");
        let peak = |status: &String| -> u64 {
            let rest = status.split_once("VmHWM:").unwrap().1;
            rest.split_whitespace().next().unwrap().parse().unwrap()
        };
        [read(site.gateway.child.id()), read(provider), daemon].iter().map(peak).sum()
    };
    let (before, contents, head) = (peak_kib(), || io::repeat(7).take(size), part("x"));

    assert_eq!(guest.exchange(guest.file("POST", "large"), size, contents()).head.status(), 200);
    let form = head.as_bytes().chain(contents()).chain(FORM_END);
    let request = guest.file("POST", "large").with("content-type", FORM);
    let length = size + (head.len() + FORM_END.len()) as u64;
    assert_eq!(guest.exchange(request, length, form).head.status(), 200);
    // Nothing is read of this one, so it would pile up if the sender didn't wait.
    let _stalled = download(&guest, "large");
    assert_eq!(io::copy(&mut download(&guest, "large"), &mut io::sink()).unwrap(), size);

    let grown = peak_kib() - before;
    eprintln!("{size} bytes: gateway, provider and daemon together grew by {grown} KiB");
    assert!(grown < 24 << 10, "{grown} KiB");
}

#[test]
fn names_are_made_listed_moved_and_removed() {
    let site = Site::new();
    let guest = site.guest(json!({}));
    let call = |method, path: &str| guest.files(method, json!({ "path": path }));
    assert_eq!(call("MakeDir", "a/b").expect(200)["entry"]["type"], "FILE_TYPE_DIRECTORY");
    assert_eq!(call("MakeDir", "a/b").expect(409)["code"], "already_exists");
    guest.sh("cd ~/a; printf four >b/file; chmod 640 b/file; ln -s b link; ln -s none broken");
    assert_eq!(call("MakeDir", "a/b/file").status(), 400);
    let names = |path: &str, depth: u32| {
        let list = guest.files("ListDir", json!({ "path": path, "depth": depth })).expect(200);
        let names =
            list["entries"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        names.collect::<Vec<_>>().join(" ")
    };
    assert_eq!([names("a", 1), names("a", 9)], ["b broken link", "b file broken link"]);
    let file = call("Stat", "a/link/file").expect(200)["entry"].take();
    let found = json!([file["size"], file["mode"], file["permissions"], file["owner"]]);
    assert_eq!(found, json!(["4", 0o640, "-rw-r-----", "user"]));
    let link = call("Stat", "a/link").expect(200)["entry"].take();
    assert_eq!(json!([link["isSymlink"], link["type"]]), json!([true, "FILE_TYPE_DIRECTORY"]));

    // Another filesystem, as a template's folder is for a rename.
    guest.files("Move", json!({ "source": "a", "destination": "/dev/shm/new/a" })).expect(200);
    assert_eq!([call("Stat", "a").status(), call("ListDir", "a").status()], [404; 2]);
    assert_eq!(guest.sh("stat -c %a,%s /dev/shm/new/a/link/file"), "640,4\n");
    call("Remove", "/dev/shm/new/a/link").expect(200);
    assert_eq!(names("/dev/shm/new/a", 2), "b file broken");
    let removals = ["/dev/shm/new", "/dev/shm/new", ""].map(|path| call("Remove", path).status());
    assert_eq!((removals, call("Stat", "/dev/shm/new").status()), ([200, 200, 400], 404));
}

#[test]
fn a_watcher_reports_changes_by_stream_and_by_polling() {
    let site = Site::new();
    let guest = site.guest(json!({}));
    guest.sh("mkdir -p ~/w/old");
    let describe = |event: &Value| {
        let text = |name: &str| event[name].as_str().unwrap();
        format!("{} {}", text("type").trim_start_matches("EVENT_TYPE_"), text("name"))
    };
    let mut streamed =
        guest.stream("filesystem.Filesystem/WatchDir", &[], &[json!({ "path": "w" })]);
    assert_eq!(streamed.message(), json!({ "start": {} }));
    let watcher =
        guest.files("CreateWatcher", json!({ "path": "w", "recursive": true })).expect(200);
    guest
        .sh("cd ~/w; : >old/a; echo >b; chmod 600 b; mv b c; rm c; mkdir -p new/sub; : >new/sub/d");

    let on_top =
        ["CREATE b", "WRITE b", "CHMOD b", "RENAME b", "CREATE c", "REMOVE c", "CREATE new"];
    assert_eq!(on_top.map(|_| describe(&streamed.message()["filesystem"])), on_top);
    let mut polled = Vec::new();
    eventually("the deepest is seen", || {
        let answer = guest.files("GetWatcherEvents", watcher.clone()).expect(200);
        polled.extend(answer["events"].as_array().unwrap().iter().map(describe));
        polled.contains(&"CREATE new/sub/d".to_owned())
    });
    assert_eq!(polled[0], "CREATE old/a");
    guest.files("RemoveWatcher", watcher.clone()).expect(200);
    guest.files("GetWatcherEvents", watcher).expect(404);
    guest.files("CreateWatcher", json!({ "path": "none" })).expect(404);
}

#[test]
fn a_signed_url_opens_one_path_for_one_operation_until_it_expires() {
    let site = Site::new();
    let (other, guest) = (site.guest(json!({})), site.guest(json!({})));
    let sign = |text: String| {
        let digest = base64(Sha256::digest(text)).replace('+', "%2B");
        format!("signature=v1_{}", digest.trim_end_matches('='))
    };
    let [read, write] = ["read", "write"].map(|it| sign(format!("f:{it}::{}", guest.token)));
    let until = |time| {
        format!("{}&signature_expiration={time}", sign(format!("f:read::{}:{time}", guest.token)))
    };
    // Under E2B_SANDBOX_URL, such a URL doesn't name its sandbox.
    for host in ["localhost".to_owned(), guest.host(49983)] {
        let request = |method, query: String| {
            Request::new(method, &format!("/files?{query}")).with("host", &host)
        };
        let status = |method, query| request(method, query).send(guest.address).status();
        let form = part("elsewhere") + "<script>" + str::from_utf8(FORM_END).unwrap();
        let upload = request("POST", format!("path=f&{write}")).with("content-type", FORM);
        upload.body(form).send(guest.address).expect(200);

        let page =
            request("GET", format!("path=f&path=g&{read}")).with("origin", "https://app.test");
        let page = page.send(guest.address);
        assert_eq!(page.body, "<script>");
        for (name, value) in [
            ("content-type", "application/octet-stream"),
            ("x-content-type-options", "nosniff"),
            ("content-security-policy", "sandbox"),
            ("content-disposition", "attachment; filename*=UTF-8''f"),
            ("access-control-allow-origin", "https://app.test"),
        ] {
            assert_eq!(page.header(name), Some(value));
        }
        assert_eq!(status("GET", format!("path=f&{}", until(1_u64 << 40))), 200);
        for (method, query) in [
            ("GET", "path=f".to_owned()),
            ("GET", format!("path=g&{read}")),
            ("GET", format!("path=f&{write}")),
            ("POST", format!("path=f&{read}")),
            ("GET", format!("path=f&{}", until(1))),
            (
                "GET",
                format!("path=f&{}", until(1).replace("expiration=1", "expiration=99999999999")),
            ),
        ] {
            assert_eq!(status(method, query.clone()), 401, "{method} {query}");
        }
    }
    let at_other =
        Request::new("GET", &format!("/files?path=f&{read}")).with("host", &other.host(49983));
    assert_eq!(at_other.send(guest.address).status(), 401);
    let list = Request::json(&format!("/process.Process/List?path=f&{write}"), &json!({}));
    assert_eq!(list.with("host", &guest.host(49983)).send(guest.address).status(), 401);
    assert_eq!([guest.read("elsewhere").status(), other.read("f").status()], [404; 2]);
}

#[test]
fn past_the_disk_limit_nothing_is_written_until_files_are_removed() {
    let site = Site::with("limits.disk = '1MiB'", &[]);
    let guest = site.guest(json!({}));
    let filling =
        guest.run("for _ in {1..500}; do head -c 500000 /dev/zero >>~/large; sleep 0.1; done");
    assert_has(filling.end["error"].as_str().unwrap(), "limits.disk");
    assert_has(guest.write("small", "x").expect(507)["message"].as_str().unwrap(), "limits.disk");
    assert_ne!(guest.run("echo x >~/small").end["exitCode"], 0);
    guest.files("Remove", json!({ "path": "large" })).expect(200);
    guest.write("small", "x").expect(200);
}
