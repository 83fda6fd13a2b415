/** The name of the key that shortcuts use on this platform. */
export const MODIFIER = /Mac|iPad|iPhone/.test(navigator.userAgent) ? '⌘' : 'Ctrl';
