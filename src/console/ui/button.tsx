import type { ComponentProps, ReactNode } from 'react';
import { classes } from './format.js';
import { Icon, type IconName } from './icon.js';

interface ButtonProps extends ComponentProps<'button'> {
  variant?: 'primary' | 'danger' | 'ghost';
  small?: boolean;
  /** A button with only an icon needs a `title`, which names it. */
  icon?: IconName;
}

export function Button({ variant, small, icon, className, children, ...rest }: ButtonProps): ReactNode {
  return (
    <button
      type="button"
      className={classes('button', variant, small && 'small', !children && 'square', className)}
      {...rest}
    >
      {icon && <Icon name={icon} />}
      {children}
    </button>
  );
}
