// Tools that a provider runs by itself, such as web search. No call of one can be stopped.

export interface ProviderToolOptions {
  /** Tools that the provider may run unguarded, by name or by kind, such as `web_search`. */
  providerTools?: readonly string[];
}

/** `openai.web_search_preview` and `web_search_20250305` are both `web_search`. */
export function kindOf(typeOrId: string): string {
  return typeOrId.replace(/^[^.]*\./, '').replace(/(_preview|_toolset|_call|_\d+)+$/, '');
}

/** Throws unless `providerTools` lists the tool under its name or its kind. */
export function requireListed(name: string, kind: string, options: ProviderToolOptions): void {
  if (options.providerTools?.some((listed) => listed === name || listed === kind)) return;
  throw new TypeError(
    `\`${name}\` runs where its calls cannot be guarded; ` +
      `remove it, or allow it with \`providerTools: ['${name}']\``,
  );
}

/** The kinds whose use has a fee beside the tokens. */
const WITH_FEES = ['web_search', 'file_search', 'code_interpreter', 'image_generation'];

/** Counts the uses that have a fee, given the type or the id of each. */
export function countFees(used: readonly string[]): Record<string, number> | undefined {
  const counts: Record<string, number> = {};
  for (const kind of used.map(kindOf)) {
    if (WITH_FEES.includes(kind)) counts[kind] = (counts[kind] ?? 0) + 1;
  }
  return Object.keys(counts).length > 0 ? counts : undefined;
}
