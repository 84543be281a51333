#let report = json(bytes(sys.inputs.report))
#let (ink, grey, hair, wash) = (rgb("#1d2733"), rgb("#5a6572"), rgb("#d9dee4"), rgb("#f5f7f9"))
#let tones = (alarm: rgb("#b3430a"), findings: rgb("#b3430a"), clear: rgb("#1c5d8f"), undecided: grey)

#set document(title: report.subject + ": " + lower(report.title), date: none)
#set text(font: ("Helvetica", "Arial", "Liberation Sans", "Libertinus Serif"), size: 9.5pt, fill: ink, lang: "en")
#set par(leading: 0.62em, spacing: 1em)
#set page(paper: "a4", margin: (x: 20mm, top: 20mm, bottom: 22mm), footer: context {
  set text(size: 7.5pt, fill: grey)
  grid(columns: (1fr, auto), gutter: 1em,
    [#report.subject · ruvcheck #report.version], counter(page).display("1 of 1", both: true))
})
#show heading.where(level: 1): it => block(
  width: 100%, above: 1.9em, below: 0.9em, inset: (bottom: 4pt), stroke: (bottom: 0.5pt + hair), sticky: true,
  text(size: 13pt, it.body))
#show heading.where(level: 2): set text(size: 11pt)
#show heading.where(level: 2): set block(above: 1.6em, below: 0.8em)

// A long path or ID may break anywhere, where it would otherwise run off the page.
#show regex("\S{36,}"): it => it.text.clusters().map(box).join()

#let legend(word, part) = text(size: 8.2pt, fill: grey)[
  #text(fill: ink, weight: "bold")[#word #part.number. #(part.title + ".")] #part.caption]

#let tabled(part) = {
  let kinds = part.align.clusters()
  let cell(value, kind) = {
    let body = if kind == "c" { text(font: "DejaVu Sans Mono", size: 5.8pt, value.text) } else { value.text }
    if value.strong { text(weight: "bold", fill: tones.findings, body) } else { body }
  }
  block(breakable: part.rows.len() > 14, above: 1.7em, below: 1.7em, {
    block(sticky: true, below: 0.7em, legend("Table", part))
    set text(size: 8pt, number-width: "tabular")
    set table.cell(breakable: false)
    table(
      columns: part.widths.map(share => share * 1fr),
      align: (x, y) => (if kinds.at(x) == "r" { right } else { left }) + (if y == 0 { bottom } else { top }),
      inset: (x, _) => (left: if x == 0 { 0pt } else { 3.5pt }, right: if x + 1 == kinds.len() { 0pt } else { 3.5pt }, y: 3.8pt),
      stroke: (_, y) => (top: if y == 0 { 0.9pt + ink } else if y == 1 { 0.5pt + ink } else { 0.3pt + hair }),
      table.header(..part.header.map(strong)),
      ..part.rows.map(row => row.zip(kinds).map(pair => cell(..pair))).flatten(),
      table.hline(stroke: 0.9pt + ink),
    )
  })
}

#let drawn(part) = block(breakable: false, above: 1.7em, below: 1.7em, {
  let pixels = float(part.svg.match(regex("width=\"([0-9.]+)\"")).captures.first())
  image(bytes(part.svg), format: "svg", alt: part.title, width: 100% * calc.min(pixels / 750, 1))
  block(above: 0.5em, legend("Figure", part))
})

#let listed(part) = if part.entries.first().first() != "" {
  set text(size: 8.5pt)
  let long = part.entries.any(entry => entry.first().len() > 30)
  grid(columns: (if long { 28% } else { auto }, 1fr), column-gutter: 1.3em, row-gutter: 0.9em,
    ..part.entries.map(((lead, body)) => (strong(lead), body)).flatten())
} else {
  (if part.numbered { enum } else { list })(spacing: 0.85em, ..part.entries.map(entry => [#entry.last()]))
}

#let verdict(part) = block(width: 100%, fill: wash, stroke: (left: 3pt + tones.at(part.status)), inset: 11pt, breakable: false, {
  set par(spacing: 0.8em)
  par(text(size: 7.5pt, weight: "bold", tracking: 0.06em, fill: tones.at(part.status), upper(part.label)))
  par(text(size: 12pt, weight: "bold", part.text))
  par(text(size: 8.5pt, fill: grey, part.facts))
})

#text(size: 8pt, weight: "bold", tracking: 0.06em, fill: grey, upper(report.title))
#block(above: 0.8em, below: 1.5em, text(size: 18pt, weight: "bold", report.subject))

#for part in report.blocks {
  if part.kind == "Heading" { heading(level: part.level, part.text) }
  else if part.kind == "Verdict" { verdict(part) }
  else if part.kind == "Paragraph" { par(if part.quiet { text(size: 8.5pt, fill: grey, part.text) } else { part.text }) }
  else if part.kind == "Items" { listed(part) }
  else if part.kind == "Table" { tabled(part) }
  else if part.kind == "Figure" { drawn(part) }
  else if part.kind == "Code" {
    block(width: 100%, fill: wash, inset: 7pt, breakable: false, spacing: 0.6em, grid(columns: (17mm, 1fr),
      text(size: 8pt, weight: "bold", part.label), text(size: 8.8pt, raw(part.text))))
  }
}
