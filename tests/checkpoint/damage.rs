//! A store whose bytes have changed.

use std::fs;

use super::operator::{Operator, settle};
use crate::support::{assert_has, assert_lacks};

fn spoil(operator: &Operator, stored: &str) {
    let (pack, at) = operator.find_stored(stored).unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[at] ^= 1;
    fs::write(pack, bytes).unwrap();
}

#[test]
fn a_damaged_object_is_reported_by_path_before_the_root_is_touched() {
    // A small file, a large one, and a folder's tree.
    for (stored, path) in
        [("small contents", "z/small"), ("\n77777\n", "z/large"), ("only-child", "z/dir")]
    {
        let operator = Operator::new();
        operator.sh("mkdir -p z/dir; echo 1 >a; echo small contents >z/small; seq 99999 >z/large; touch z/dir/only-child");
        let id = operator.create();
        operator.sh("rm -r a z; touch new");
        let before = operator.tree();
        spoil(&operator, stored);

        let complaint = operator.fails(&["restore", &id]);
        assert_has(&complaint, format!("1 path(s) can't be read back, among them [{path:?}]"));
        assert_eq!((operator.tree(), operator.ids()), (before, vec![id.clone()]));
        operator.run(&["restore", &id, "a"]);
        assert_eq!(operator.read("a"), "1\n");
    }
}

#[test]
fn a_diff_reports_damage_too() {
    let operator = Operator::new();
    operator.write("f", "first contents");
    let id = operator.create();
    operator.write("f", "second");
    spoil(&operator, "first contents");
    assert_has(operator.fails(&["diff", &id]), "among them [\"f\"]");
}

#[test]
fn a_file_whose_only_stored_copy_is_damaged_is_stored_again_before_it_is_removed() {
    let operator = Operator::new();
    let empty = operator.create();
    operator.write("f", "precious");
    settle();
    let full = operator.create();
    spoil(&operator, "precious");
    operator.run(&["restore", &empty]);
    assert_lacks(operator.sh("ls"), "f");
    operator.run(&["restore", &full]);
    assert_eq!(operator.read("f"), "precious");
}

#[test]
fn the_checkpoint_after_a_lost_or_truncated_pack_is_whole() {
    for harm in ["rm", "truncate -s -5"] {
        let operator = Operator::new();
        operator.write("old", "unchanged");
        settle();
        operator.create();
        operator.write("new", "1");
        operator.create();
        operator.sh(&format!("{harm} {}", operator.packs()[0].display()));

        let (id, before) = (operator.create(), operator.tree());
        operator.sh("rm old new");
        operator.run(&["restore", &id]);
        assert_eq!(operator.tree(), before, "{harm}");
    }
}

#[test]
fn no_single_changed_byte_makes_a_restore_write_the_wrong_thing() {
    let operator = Operator::new();
    operator.sh("mkdir d; echo contents >d/f; ln -s d/f l");
    let (id, before) = (operator.create(), operator.tree());
    let (pack, store) = (operator.packs().remove(0), operator.store());
    let (bytes, catalog) =
        (fs::read(&pack).unwrap(), fs::read(store.join("catalog.json")).unwrap());
    for at in (0..bytes.len()).step_by(7) {
        operator.sh(&format!("rm -rf ./* {}/*", store.display()));
        let mut spoilt = bytes.clone();
        spoilt[at] ^= 0x80;
        fs::write(&pack, spoilt).unwrap();
        fs::write(store.join("catalog.json"), &catalog).unwrap();
        assert_has(operator.fails(&["restore", &id]), "store is damaged");
        assert!(operator.tree().is_empty(), "byte {at}");
    }
    fs::write(&pack, bytes).unwrap();
    operator.run(&["restore", &id]);
    assert_eq!(operator.tree(), before);
}
