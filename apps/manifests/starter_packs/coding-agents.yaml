# Coding agents
#
# For Claude Code and Codex: destructive commands, credential files, writes outside the project, and sending
# data out after untrusted text.
#
# A pattern over a shell command stops accidents, not a determined person. It misses a command that is in a
# script, encoded or built from variables. SOIT does not know where your project is, so "outside" means a
# system folder, a hidden file in a home folder, or a path that climbs with "..". Reading a web page can leak
# data too, and only commands are covered.
soit: 1
rules:
  - name: coding-destructive-commands
    description: This command deletes or overwrites things that may not come back.
    mode: observe
    tools: &shells
      [tool:client:Bash, tool:client:PowerShell, tool:client:exec_command, tool:client:shell, tool:client:shell_command]
    action: require_approval
    when: |-
      [args.?command.orValue(args.?cmd.orValue(''))].map(given, type(given) == list ? given.join(' ') : given)
      .map(line, line.replace('git rm', '').replace('--rm', '')).exists(line, [
        r'\brm\s+([^;&|\n]*\s)?(-[a-zA-Z]*[rR]|--recursive)',
        r'\bgit\s+(-[cC]\s+\S+\s+|--\S+\s+)*(push\s([^;&|\n]*\s)?(-f\b|--force|--delete|\+)|reset\s[^;&|\n]*--hard|clean\s[^;&|\n]*-[a-z]*f)',
        r'\bfind\s[^;&|\n]*-delete|\b(mkfs|shred)\b|\bdd\s[^;&|\n]*of=|(?i:\bRemove-Item\s[^;|\n]*-Recurse)',
        r'\b(terraform|pulumi)\s+destroy|\bkubectl\s[^;&|\n]*\bdelete\b|\bdocker\s+(system|volume)\s+(prune|rm)'
      ].exists(pattern, line.matches(pattern))
      || line.matches(r'(?i)\b(drop|truncate)\s+(table|database|schema)\b')
         && line.matches(r'\b(psql|mysql|mariadb|sqlite3|sqlcmd|duckdb|clickhouse|dbshell)\b'))
  - name: coding-credential-files
    description: This call names a file that holds credentials.
    mode: observe
    tools:
      [tool:client:Read, tool:client:Grep, tool:client:Edit, tool:client:Write, tool:client:Bash, tool:client:PowerShell,
       tool:client:exec_command, tool:client:shell, tool:client:shell_command]
    action: require_approval
    when: |-
      [args.?file_path.orValue(''), args.?path.orValue(''), args.?command.orValue(''), args.?cmd.orValue('')]
      .map(given, type(given) == list ? given.join(' ') : given).exists(text, [
        r'(^|[^\w.])\.(ssh|aws|gnupg|kube|netrc|npmrc|pypirc|pgpass|git-credentials)\b',
        r'(^|[^\w.])\.env(\.(local|production|prod|staging|development))?($|[^\w.])',
        r'\bid_(rsa|ecdsa|ed25519)\b|\.(pem|p12|pfx)\b|\.docker/config\.json|/gcloud/|/etc/shadow'
      ].exists(pattern, text.matches(pattern)))
  - name: coding-writes-outside-the-project
    description: This call changes a file that seems to be outside the project.
    mode: observe
    tools: [tool:client:Write, tool:client:Edit, tool:client:NotebookEdit, tool:client:apply_patch]
    action: require_approval
    when: |-
      ([args.?file_path.orValue(''), args.?notebook_path.orValue('')] +
       args.?input.orValue(args.?command.orValue('')).split('\n').filter(line, line.matches(r'^\*\*\* [\w ]+: '))
       .map(line, line.split(': ', 2)[1])
      ).exists(path, path.matches(
        r'^/(etc|bin|sbin|lib|boot|usr/(s?bin|lib|local)|var/spool|Library|System)/|^(~|/root|/(home|Users)/[^/]+)/\.|(^|[/\\])\.\.[/\\]'
      ))
  - name: coding-sending-after-untrusted-text
    description: The agent has read untrusted text, and this command could send data elsewhere.
    mode: observe
    tools: *shells
    action: require_approval
    when: |-
      run.untrusted &&
      [args.?command.orValue(args.?cmd.orValue(''))].map(given, type(given) == list ? given.join(' ') : given)
      .exists(line, line.matches(
        r'(^|[^\w.-])(curl|wget|nc|ncat|scp|sftp|ssh|rsync|ftp|Invoke-WebRequest|Invoke-RestMethod)\s|\bgit\s+push\b|\bgh\s+(gist|api)\b|\bnpm\s+publish\b'
      ))
