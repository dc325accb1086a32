//! Each ratio as a bar, with a mark at its target.

use super::row::Row;

const LEFT: f64 = 380.0;
const ONCE: f64 = 130.0;
/// A longer bar is cut here, and drawn with a gap. Its label has the figure.
const LONGEST: f64 = 3.3;
const TOP: usize = 64;
const PITCH: usize = 24;

pub fn draw<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    let rows: Vec<_> = rows.filter_map(|row| Some((row, row.ratio()?, row.target?))).collect();
    let (bottom, parity) = (TOP + rows.len() * PITCH, LEFT + ONCE);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="930" height="{}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="24" font-size="15" font-weight="bold">Median cost, as a multiple of what it is measured beside</text>
<text x="16" y="44" fill="#555">Shorter is better. The black mark is the target.</text>
<path d="M{parity} {TOP}V{bottom}" stroke="#bbb"/>
<text x="{parity}" y="{}" text-anchor="middle" fill="#555">1×</text>
"##,
        bottom + 28,
        bottom + 16,
    );
    for (position, (row, ratio, target)) in rows.into_iter().enumerate() {
        let y = TOP + position * PITCH;
        let name = row.name.replace('`', "").replace('&', "&amp;").replace('<', "&lt;");
        let (colour, remark) =
            if row.is_missed() { ("#d9730d", ", missed") } else { ("#4a86c5", "") };
        let (width, mark) = (ONCE * ratio.clamp(0.0, LONGEST), LEFT + ONCE * target);
        svg += &format!(
            r##"<text x="{}" y="{baseline}" text-anchor="end">{name}</text>
<rect x="{LEFT}" y="{}" width="{width:.1}" height="14" fill="{colour}"/>
<path d="M{mark:.1} {}v20" stroke="#000" stroke-width="2"/>
<text x="{:.1}" y="{baseline}">{ratio:.2}×{remark}</text>
"##,
            LEFT - 10.0,
            y + 5,
            y + 2,
            mark.max(LEFT + width).max(parity) + 8.0,
            baseline = y + 17,
        );
        if ratio > LONGEST {
            let x = LEFT + width - 22.0;
            svg +=
                &format!("<path d=\"M{x} {}l8-18\" stroke=\"#fff\" stroke-width=\"5\"/>\n", y + 21);
        }
    }
    svg + "</svg>\n"
}
