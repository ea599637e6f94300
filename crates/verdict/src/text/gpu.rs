//! The machine code around a GPU's guilty instruction, and where a kernel's threads are.

use rankscope_model::Finding;
use rankscope_model::gpu::{Details, Instruction};

use super::style::printable;
use super::{Detail, Style, stacks};

/// On each side of the guilty instruction, in a brief verdict.
const NEIGHBOURS: usize = 2;

fn listing(gpu: &Details, detail: Detail, style: Style) -> Vec<String> {
    let Some(guilty) = gpu.instructions.iter().position(|it| it.guilty) else { return Vec::new() };
    let line = |it: &Instruction| match it.guilty {
        true => style.strong(&format!("> {:#06x} | {}", it.offset, it.text)),
        false => style.faint(&format!("  {:#06x} | {}", it.offset, it.text)),
    };
    let near =
        gpu.instructions.iter().enumerate().filter(|(at, _)| at.abs_diff(guilty) <= detail.limit(NEIGHBOURS));
    let width = gpu.explanation.iter().map(|it| it.part.chars().count()).max().unwrap_or(0).min(24);
    let meanings =
        gpu.explanation.iter().map(|it| printable(&format!("  {:width$}  {}", it.part, it.meaning)));
    near.map(|(_, it)| line(it)).chain(meanings).collect()
}

fn crowds(gpu: &Details, style: Style) -> Vec<String> {
    let mut lines = Vec::new();
    for crowd in &gpu.crowds {
        let state = if crowd.waiting { ", waiting" } else { "" };
        lines.push(printable(&format!(
            "threads: {}, warps: {}, blocks: {}{state}; the first is {}",
            crowd.threads, crowd.warps, crowd.blocks, crowd.first
        )));
        lines.extend(crowd.frames.iter().map(|frame| format!("  {}", stacks::frame(frame, style))));
    }
    lines
}

pub fn render(finding: &Finding, detail: Detail, style: Style) -> Vec<String> {
    let Some(gpu) = &finding.gpu else { return Vec::new() };
    let mut lines = listing(gpu, detail, style);
    if detail == Detail::Full {
        lines.extend(crowds(gpu, style));
    }
    lines
}
