//! Deliveries a second beside the peer's, as an SVG that reads on a light or a dark page.

use crate::contender::PEER;
use crate::report::rounded;

pub struct Bar {
    pub work: String,
    pub ours: f64,
    pub theirs: f64,
}

const OURS: &str = "#e8590c";
const THEIRS: &str = "#8b949e";

pub fn svg(bars: &[Bar]) -> String {
    let scale = 380.0 / bars.iter().map(|bar| bar.ours.max(bar.theirs)).fold(0.0, f64::max);
    let bar = |y: usize, width: f64, colour: &str, label: &str| {
        format!(
            r#"<rect x="270" y="{y}" width="{width:.0}" height="15" rx="2" fill="{colour}"/><text x="{:.0}" y="{}">{label}</text>"#,
            width + 277.0,
            y + 12
        )
    };
    let pair = |(place, Bar { work, ours, theirs }): (usize, &Bar)| {
        let y = 44 + place * 46;
        let name = format!(r#"<text x="260" y="{}" text-anchor="end">{work}</text>"#, y + 20);
        let label = format!("{} ({:.1}x)", rounded(*ours), ours / theirs);
        [name, bar(y, ours * scale, OURS, &label), bar(y + 17, theirs * scale, THEIRS, &rounded(*theirs)), "\n".into()]
            .concat()
    };
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 770 {}" font-family="sans-serif" font-size="13" fill="#768390">
<text x="260" y="22" text-anchor="end" font-weight="bold">Deliveries a second</text>
<rect x="270" y="11" width="12" height="12" fill="{OURS}"/><text x="288" y="22">Firemoot</text>
<rect x="360" y="11" width="12" height="12" fill="{THEIRS}"/><text x="378" y="22">{PEER}</text>
{}</svg>
"##,
        44 + bars.len() * 46,
        bars.iter().enumerate().map(pair).collect::<String>()
    )
}
