//! The results as Markdown tables, on stdout and in docs/performance.md.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::chart;
use super::row::{Row, Summary, Unit};

const BEGIN: &str = "<!-- The benchmark writes from here -->\n";
const END: &str = "<!-- to here. -->\n";

#[derive(Default, Serialize, Deserialize)]
pub struct Results(Vec<Measured>);

#[derive(Serialize, Deserialize)]
struct Measured {
    group: String,
    scale: usize,
    rows: Vec<Row>,
}

impl Results {
    pub fn add(&mut self, group: &str, scale: usize, rows: &[Row]) {
        self.0.push(Measured { group: group.into(), scale, rows: rows.to_vec() });
    }

    pub fn load(file: &Path) -> Self {
        serde_json::from_slice(&fs::read(file).expect("nothing has been measured yet")).unwrap()
    }

    /// Replaces these groups in `file`.
    pub fn merge_into<'a>(mut self, file: &Path, order: impl Iterator<Item = &'a str> + Clone) {
        let Self(mut all) = if file.exists() { Self::load(file) } else { Self::default() };
        all.retain(|old| self.0.iter().all(|new| new.group != old.group));
        all.append(&mut self.0);
        all.sort_by_key(|it| order.clone().position(|name| name == it.group));
        fs::write(file, serde_json::to_vec(&all).unwrap()).unwrap();
    }

    pub fn publish(&self, docs: &Path) {
        let page = fs::read_to_string(docs.join("performance.md")).unwrap();
        let (before, after) = (page.split_once(BEGIN).unwrap().0, page.split_once(END).unwrap().1);
        fs::write(
            docs.join("performance.md"),
            [before, BEGIN, "\n", &self.tables(), "\n", END, after].concat(),
        )
        .unwrap();
        fs::write(docs.join("performance.svg"), chart::draw(self.at(1))).unwrap();
    }

    pub fn tables(&self) -> String {
        let mut text = String::from(
            "| Work | Median | p99 | Samples | Beside | Its median | Its p99 | Ratio | Target | |\n\
             |---|--:|--:|--:|---|--:|--:|--:|--:|---|\n",
        );
        for row in self.at(1) {
            let (peer, theirs) = row.peer.clone().unzip();
            let ([median, p99], [its_median, its_p99]) =
                (cells(row.unit, Some(row.ours)), cells(row.unit, theirs));
            let target = row.target.map(|it| format!("≤ {it}×")).unwrap_or_default();
            let samples = row.ours.samples.to_string();
            text += &line([
                &row.name,
                &median,
                &p99,
                &samples,
                &peer.unwrap_or_default(),
                &its_median,
                &its_p99,
                &times(row.ratio()),
                &target,
                verdict(row),
            ]);
        }
        if self.at(10).next().is_some() {
            text += "\n| At ten times the size | Median | Growth | | Beside | Its median | Ratio |\n|---|--:|--:|---|---|--:|--:|\n";
        }
        for row in self.at(10) {
            let growth = self
                .at(1)
                .find(|it| it.name == row.name)
                .map(|it| row.ours.median / it.ours.median);
            let verdict =
                growth.map_or("", |growth| if growth > 10.0 { "**over 10×**" } else { "" });
            let (peer, theirs) = row.peer.clone().unzip();
            let [its_median, _] = cells(row.unit, theirs);
            text += &line([
                &row.name,
                &row.unit.show(row.ours.median),
                &times(growth),
                verdict,
                &peer.unwrap_or_default(),
                &its_median,
                &times(row.ratio()),
            ]);
        }
        text
    }

    fn at(&self, scale: usize) -> impl Iterator<Item = &Row> {
        self.0.iter().filter(move |it| it.scale == scale).flat_map(|it| &it.rows)
    }
}

fn cells(unit: Unit, summary: Option<Summary>) -> [String; 2] {
    let p99 = summary.filter(|it| it.samples > 1).map(|it| it.p99);
    [summary.map(|it| it.median), p99].map(|it| it.map(|it| unit.show(it)).unwrap_or_default())
}

fn times(ratio: Option<f64>) -> String {
    ratio.map(|it| format!("{it:.2}×")).unwrap_or_default()
}

fn verdict(row: &Row) -> &'static str {
    match row.target {
        None => "",
        Some(_) if row.is_missed() => "**missed**",
        Some(_) => "met",
    }
}

fn line<const N: usize>(cells: [&str; N]) -> String {
    format!("| {} |\n", cells.join(" | "))
}
