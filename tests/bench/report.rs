//! Takes turns between contenders, and prints their medians as rows of a Markdown table.

use firemoot_tests::provided;

use crate::chart::{self, Bar};

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of each figure of each of `C` contenders, over `ROUNDS` rounds.
pub fn alternate<const C: usize, const F: usize>(mut run: impl FnMut(usize) -> [f64; F]) -> [[f64; F]; C] {
    let rounds = std::env::var("ROUNDS").map_or(3, |rounds| rounds.parse().expect("ROUNDS is a number"));
    let results: Vec<[[f64; F]; C]> = (0..rounds).map(|_| std::array::from_fn(&mut run)).collect();
    std::array::from_fn(|contender| {
        std::array::from_fn(|figure| median(results.iter().map(|round| round[contender][figure]).collect()))
    })
}

/// Three significant digits.
pub fn rounded(value: f64) -> String {
    let digits = if value == 0.0 { 0 } else { value.abs().log10().floor() as i32 };
    let unit = 10_f64.powi(digits - 2);
    let text = format!("{:.*}", (2 - digits).max(0) as usize, (value / unit).round() * unit);
    if digits >= 3 { format!("{},{}", &text[..text.len() - 3], &text[text.len() - 3..]) } else { text }
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

impl Target {
    fn judge(&self, value: f64, unit: &str) -> String {
        let verdict = |is_met: bool| if is_met { "" } else { ", **missed**" };
        match *self {
            Target::AtLeast(least) => format!("≥ {least}{unit}{}", verdict(value >= least)),
            Target::AtMost(most) => format!("≤ {most}{unit}{}", verdict(value <= most)),
            Target::None => String::new(),
        }
    }
}

pub struct Report {
    bars: Vec<Bar>,
}

impl Report {
    pub fn new() -> Self {
        println!("| Work | Firemoot | Compared with | Ratio | Target |\n|---|--:|---|--:|---|");
        Report { bars: Vec::new() }
    }

    pub fn compare(&mut self, work: &str, unit: &str, ours: f64, (other, theirs): (&str, f64), target: Target) {
        let ratio = ours / theirs;
        println!(
            "| {work} | {}{unit} | {other}: {}{unit} | {ratio:.2}x | {} |",
            rounded(ours),
            rounded(theirs),
            target.judge(ratio, "x")
        );
        if other == crate::contender::PEER && unit == "/s" {
            self.bars.push(Bar { work: work.into(), ours, theirs });
        }
    }

    pub fn note(&self, work: &str, unit: &str, value: f64, target: Target) {
        println!("| {work} | {}{unit} | | | {} |", rounded(value), target.judge(value, unit));
    }

    pub fn finish(self) {
        if !self.bars.is_empty() {
            let file = provided("TARGET").join("throughput.svg");
            std::fs::write(&file, chart::svg(&self.bars)).unwrap();
            println!("\nThe chart is in {}", file.display());
        }
    }
}
