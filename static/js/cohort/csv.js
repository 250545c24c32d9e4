// Parses the RFC 4180 tables that the server writes.

const FIELD_PATTERN = /(?:"([^"]*(?:""[^"]*)*)"|([^,\r\n]*))(,|\r?\n|$)/gy;

/**
 * @param {string} text
 * @returns {Record<string, string>[]} The rows, by column name.
 */
export function parseCsv(text) {
  /** @type {string[][]} */
  const lines = [[]];
  for (const [, quoted, plain, separator] of text.matchAll(FIELD_PATTERN)) {
    // The server prefixes an apostrophe to text that a spreadsheet would run as a formula.
    lines[lines.length - 1].push(
      (quoted?.replaceAll('""', '"') ?? plain).replace(/^'(?=[=+\-@])/, ""),
    );
    if (separator !== ",") lines.push([]);
  }
  const [columnNames, ...rows] = lines.filter((fields) => fields.length > 1);
  return rows.map((fields) =>
    Object.fromEntries(columnNames.map((name, index) => [name, fields[index]])),
  );
}
