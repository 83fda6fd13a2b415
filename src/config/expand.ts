const REFERENCE = /\$\$\{|\$\{(?:([A-Za-z_]\w*)(:uri)?\})?/g;

/** Replaces `${NAME}` and `${NAME:uri}`, once: a variable's value is never read for more of them. */
export function expandVariables(
  text: string,
  env: NodeJS.ProcessEnv,
  report: (cause: string) => void,
): string {
  const causes = new Set<string>();
  const expanded = text.replace(REFERENCE, (match, name?: string, uri?: string) => {
    if (match === '$${') return '${';
    const value = name === undefined ? undefined : env[name];
    if (typeof value === 'string') return uri ? encodeURIComponent(value) : value;
    causes.add(
      name === undefined
        ? 'a ${ must start ${NAME} or ${NAME:uri}; write $${ for those two characters themselves'
        : `the environment variable ${name} is not set`,
    );
    return match;
  });
  if (causes.size > 0) report([...causes].join('; '));
  return expanded;
}
